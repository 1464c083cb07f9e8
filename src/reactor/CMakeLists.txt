feedline_library(feedline_reactor
  SOURCES address.cc blocking_pool.cc call.cc clock.cc codec.cc credentials.cc credentials_folder.cc
          entrance.cc event_loop.cc gate.cc memory_budget.cc method_table.cc route.cc rpc_client.cc
          server_base.cc service.cc socket_table.cc stream.cc subnet.cc trace.cc
  LINKS gRPC::grpc++ protobuf::libprotobuf OpenSSL::SSL ${UV_LIBRARY} absl::absl_check absl::absl_log absl::cord
        absl::flat_hash_set absl::random_random absl::statusor absl::str_format absl::time)
