#include "services/cluster/tensorflow_server.h"

#include <grpcpp/server_builder.h>

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/module_loader.h"
#include "engine/tensorflow/distributed_server.h"
#include "reactor/access/entrance.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/macros.h"

namespace feedline {

absl::StatusOr<std::string> StartTensorFlowServer(const TensorFlowServerConfig& config) {
  FL_ASSIGN_OR_RETURN(const std::string ip, ResolveListeningHost(config.address.host));
  const HostPort address{ip, config.address.port};
  FL_ASSIGN_OR_RETURN(std::vector<Subnet> allowed, ParseSubnets(config.allow_from));
  if (!IsLoopback(ip) && allowed.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Other machines can reach ", ip,
        ", and TensorFlow's server runs any graph for those it admits, so say whom to admit. It "
        "has neither TLS nor a token: name their networks, as in --allow_from=10.0.0.0/24."));
  }
  auto gate = std::make_unique<Gate>(Credentials::Plaintext(std::move(allowed)));
  FL_ASSIGN_OR_RETURN(std::unique_ptr<Entrance> entrance, Entrance::Bind(address, *gate));
  FL_ASSIGN_OR_RETURN(void* entry, FindInTensorFlowModule(kDistributedServerEntryPoint));
  const auto listen_only_at_entrance = [&entrance](grpc::ServerBuilder& builder) {
    grpc_internals::ResetBuilder(builder, entrance->port());
    // This is the one setting of TensorFlow's own that must survive the reset.
    builder.SetMaxReceiveMessageSize(INT32_MAX);
    entrance->AddTo(builder);
  };
  absl::Status status;
  reinterpret_cast<decltype(&FeedlineStartDistributedServer)>(entry)(
      {.cluster = TensorFlowJobs(config.cluster),
       .job = config.task.job,
       .task = static_cast<int>(config.task.index),
       .cpu_devices = config.cpu_devices,
       .gpu_devices = config.gpu_devices,
       .choose_ports = listen_only_at_entrance},
      status);
  // These last as long as the server.
  std::ignore = gate.release();
  Entrance* const lasting = entrance.release();
  FL_RETURN_IF_ERROR(status);
  lasting->Open();
  return address.ToString();
}

}  // namespace feedline
