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
#include "reactor/macros.h"

namespace feedline {
namespace {

// TensorFlow always adds a port on every interface, and a builder cannot drop one. So this begins
// the builder anew, with the same settings.
struct Rebinder : grpc::ServerBuilder {
  static void ListenOnlyAt(Entrance& entrance, grpc::ServerBuilder& builder) {
    *(builder.*&Rebinder::ports)().front().selected_port = entrance.port();
    std::destroy_at(&builder);
    std::construct_at(&builder);
    entrance.AddTo(builder);
    builder.SetMaxReceiveMessageSize(INT32_MAX);
  }
};

}  // namespace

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
  absl::Status status;
  reinterpret_cast<decltype(&FeedlineStartDistributedServer)>(entry)(
      {.cluster = TensorFlowJobs(config.cluster),
       .job = config.task.job,
       .task = static_cast<int>(config.task.index),
       .cpu_devices = config.cpu_devices,
       .gpu_devices = config.gpu_devices,
       .choose_ports = [&entrance](auto& builder) { Rebinder::ListenOnlyAt(*entrance, builder); }},
      status);
  // These last as long as the server.
  std::ignore = gate.release();
  Entrance* const lasting = entrance.release();
  FL_RETURN_IF_ERROR(status);
  lasting->Open();
  return address.ToString();
}

}  // namespace feedline
