# Eigen and a few other headers ship only in the Python package.
set(package ${TENSORFLOW_INCLUDE}/../lib/python3.*/site-packages/tensorflow)
file(GLOB python_includes ${package}/include ${package}/include/external/farmhash_archive/src)
set(third_party ${TENSORFLOW_INCLUDE}/tensorflow/third_party)

add_library(feedline_tensorflow_api INTERFACE)
target_include_directories(feedline_tensorflow_api SYSTEM INTERFACE
  ${TENSORFLOW_INCLUDE} ${third_party} ${third_party}/xla ${third_party}/xla/third_party/tsl)
# Last of all, since that folder also has its own copies of Abseil and protobuf.
list(TRANSFORM python_includes PREPEND -idirafter)
target_compile_options(feedline_tensorflow_api INTERFACE ${python_includes})
target_link_libraries(feedline_tensorflow_api INTERFACE
  feedline_protobuf_as_in_tensorflow ${TENSORFLOW_FRAMEWORK}
  protobuf::libprotobuf absl::absl_check absl::flat_hash_set absl::statusor)
# As in TensorFlow's own build, whose kernels abort on a tensor that its headers aligned less.
target_compile_definitions(feedline_tensorflow_api INTERFACE EIGEN_MAX_ALIGN_BYTES=64)
target_link_options(feedline_tensorflow_api INTERFACE LINKER:--no-undefined)

add_library(feedline_tensorflow MODULE)
set_target_properties(feedline_tensorflow PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(feedline_tensorflow_group name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(feedline_tensorflow PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
feedline_tensorflow_group(engine *.cc)
feedline_tensorflow_group(cut units/graph/*.cc units/cut/*.cc)
feedline_tensorflow_group(stages units/*.cc units/assembly/*.cc units/stages/*.cc)
target_include_directories(feedline_tensorflow PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(feedline_tensorflow PRIVATE ${TENSORFLOW_CC} feedline_tensorflow_api ${UV_LIBRARY} ${CMAKE_DL_LIBS})
