feedline_library(feedline_reactor
  LINKS gRPC::grpc++ protobuf::libprotobuf OpenSSL::SSL ${UV_LIBRARY} absl::absl_check absl::absl_log absl::cord
        absl::flat_hash_set absl::random_random absl::statusor absl::str_format absl::time)
