# A service as gRPC generates it, which is what the reactor's hosts and clients have.
add_library(generated_kinds STATIC kinds.proto)
protobuf_generate(TARGET generated_kinds)
protobuf_generate(TARGET generated_kinds LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc PLUGIN protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
target_include_directories(generated_kinds SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(generated_kinds PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_compile_options(generated_kinds PRIVATE -O0)
set_target_properties(generated_kinds PROPERTIES UNITY_BUILD ON)
