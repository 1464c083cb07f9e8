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
target_link_options(feedline_tensorflow_api INTERFACE LINKER:--no-undefined)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(feedline_tensorflow MODULE ${sources})
set_target_properties(feedline_tensorflow PROPERTIES UNITY_BUILD ON)
target_include_directories(feedline_tensorflow PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(feedline_tensorflow PRIVATE ${TENSORFLOW_CC} feedline_tensorflow_api ${UV_LIBRARY} ${CMAKE_DL_LIBS})
