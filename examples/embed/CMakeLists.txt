# Three programs that embed an installed Feedline. docs/embedding.md walks through them.
cmake_minimum_required(VERSION 3.29)
project(FeedlineEmbedding LANGUAGES CXX)

find_package(Feedline 0.1 CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)

# gRPC's headers must see the NDEBUG that conda-forge built Abseil with.
add_compile_definitions(NDEBUG)

set(protos catalog/catalog.proto barrier/barrier.proto)
protobuf_generate(OUT_VAR messages PROTOS ${protos})
protobuf_generate(OUT_VAR stubs PROTOS ${protos} LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc PLUGIN protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
add_custom_target(embed_proto_sources DEPENDS ${messages} ${stubs})
add_library(embed_protos STATIC ${messages} ${stubs})
add_dependencies(embed_protos embed_proto_sources)
target_include_directories(embed_protos SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(embed_protos PUBLIC gRPC::grpc++ protobuf::libprotobuf)
include_directories(.)

# An existing gRPC service that gains a worker, and a trainer that reads from it.
add_library(catalog STATIC catalog/catalog_engine.cc catalog/catalog_server.cc)
target_link_libraries(catalog PUBLIC Feedline::servers embed_protos)
add_executable(catalog_server catalog/main.cc)
target_link_libraries(catalog_server PRIVATE catalog)
add_executable(catalog_trainer catalog/trainer.cc)
target_link_libraries(catalog_trainer PRIVATE Feedline::client)

# A service that has nothing to do with datasets, on the reactor alone.
add_library(barrier STATIC barrier/barrier.cc)
target_link_libraries(barrier PUBLIC Feedline::reactor embed_protos)
add_executable(barrier_server barrier/main.cc)
find_library(UV_LIBRARY uv REQUIRED)
target_link_libraries(barrier_server PRIVATE barrier ${UV_LIBRARY})

# A streaming service. The reactor needs only its messages, and no generated service code.
protobuf_generate(OUT_VAR pubsub_messages PROTOS pubsub/pubsub.proto)
add_library(pubsub_messages STATIC ${pubsub_messages})
target_include_directories(pubsub_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(pubsub_messages PUBLIC protobuf::libprotobuf)
add_executable(pubsub_server pubsub/main.cc pubsub/pubsub.cc)
target_link_libraries(pubsub_server PRIVATE Feedline::reactor gRPC::grpc++ pubsub_messages)

enable_testing()
foreach(example catalog barrier)
  add_executable(${example}_test ${example}/${example}_test.cc)
  target_link_libraries(${example}_test PRIVATE ${example} GTest::gmock_main)
  if(PROJECT_IS_TOP_LEVEL)
    add_test(NAME ${example} COMMAND ${example}_test)
    set_tests_properties(${example} PROPERTIES TIMEOUT 120)
  endif()
endforeach()
