#include "services/common/hosting.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace feedline {

absl::StatusOr<Environment> CompleteEnvironment(Environment environment, int port, int loops) {
  if (const std::optional<HostServer>& grpc = environment.grpc; grpc.has_value()) {
    if (grpc->builder == nullptr || grpc->port == nullptr) {
      return absl::InvalidArgumentError(
          "Environment::grpc has a null builder or port. Give it the grpc::ServerBuilder, and the "
          "pointer that its AddListeningPort got.");
    }
    if (port != 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "port is ", port, ", but with Environment::grpc the host chooses it. Leave it at 0."));
    }
  }
  if (const EventLoop* loop = environment.loop; loop != nullptr) {
    if (loops > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "loops is ", loops, ", but Environment::loop is then the only one. Leave it at 0."));
    }
    if (environment.clock != nullptr && environment.clock != &loop->clock()) {
      return absl::InvalidArgumentError(
          "Environment::clock is not the clock of Environment::loop. Leave it null.");
    }
    environment.clock = &loop->clock();
  }
  if (environment.workers_sharing_memory < 1) {
    return absl::InvalidArgumentError(absl::StrCat("Environment::workers_sharing_memory is ",
                                                   environment.workers_sharing_memory,
                                                   ", but must be at least 1."));
  }
  if (environment.engine == nullptr) environment.engine = NewDefaultEngine();
  if (environment.clock == nullptr) environment.clock = &SystemClock();
  return environment;
}

ServerBase::Options ServerOptions(const Environment& environment, Credentials credentials,
                                  bool inherits_allow_from) {
  ServerBase::Options options{.credentials = std::move(credentials),
                              .host = environment.grpc,
                              .loop = environment.loop,
                              .inherits_allow_from = inherits_allow_from};
  if (!environment.grpc.has_value()) return options;
  options.left_to_host = {"/grpc.health.", "/grpc.reflection."};
  if (!environment.grpc->serves_admin)
    options.left_to_host.insert(options.left_to_host.end(),
                                {"/feedline.Admin/", "/tensorflow.ProfilerService/"});
  return options;
}

}  // namespace feedline
