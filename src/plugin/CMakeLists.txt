set(package ${PROJECT_BINARY_DIR}/python/feedline)
add_library(feedline_plugin MODULE dataset_op.cc tensors.cc ../python/interrupt_watch.cc)
set_target_properties(feedline_plugin PROPERTIES
  UNITY_BUILD ON PREFIX "" OUTPUT_NAME plugin LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(feedline_plugin PRIVATE feedline_shared feedline_tensorflow_api)

# The package loads the plug-in only into a TensorFlow that has these very versions.
file(REAL_PATH ${TENSORFLOW_CC} tensorflow)
cmake_path(GET tensorflow FILENAME tensorflow)
file(GENERATE OUTPUT ${package}/plugin_libraries.txt
  CONTENT "${tensorflow}\n$<TARGET_FILE_NAME:protobuf::libprotobuf>\n$<TARGET_FILE_NAME:absl::base>\n")

if(SKBUILD)
  install(TARGETS feedline_plugin DESTINATION ${SKBUILD_PLATLIB_DIR}/feedline COMPONENT python)
  install(FILES ${package}/plugin_libraries.txt DESTINATION ${SKBUILD_PLATLIB_DIR}/feedline COMPONENT python)
endif()
