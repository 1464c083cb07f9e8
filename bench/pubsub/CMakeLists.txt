# The peers of examples/embed/pubsub, and the clients that measure all three.
set(examples ${PROJECT_SOURCE_DIR}/examples/embed)
protobuf_generate(OUT_VAR stubs PROTOS ${examples}/pubsub/pubsub.proto IMPORT_DIRS ${examples}
  LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
add_library(pubsub_stubs STATIC ${stubs})
target_include_directories(pubsub_stubs SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(pubsub_stubs PUBLIC pubsub_messages gRPC::grpc++)
add_custom_target(pubsub_sources DEPENDS ${stubs} pubsub_messages)

add_executable(pubsub_bench callback_service.cc load.cc main.cc synchronous_service.cc)
target_link_libraries(pubsub_bench PRIVATE pubsub_stubs absl::flags absl::flags_parse)
set_target_properties(pubsub_bench PROPERTIES UNITY_BUILD ON)
