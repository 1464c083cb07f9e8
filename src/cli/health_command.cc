// `feedline health`: a probe for schedulers, whose own speak neither TLS nor the token.

#include "absl/strings/str_cat.h"
#include "cli/flag_set.h"
#include "cli/serve_commands.h"
#include "cli/server_flags.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"
#include "reactor/rpc/rpc_client.h"
#include "services/admin/methods.h"

namespace feedline {
namespace {

constexpr absl::Duration kHealthPatience = absl::Seconds(4);

struct HealthCommand {
  std::string address;
  bool ready = false;
  Security security;
};

absl::Status RunHealth(const HealthCommand& command, const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const HostPort server, ParseServiceAddress("The address", command.address));
  FL_ASSIGN_OR_RETURN(const Credentials credentials,
                      Credentials::Load(command.security, Credentials::Role::kClient));
  EventLoop loop("fl-health");
  RpcClient client(loop);
  wire::HealthCheckRequest request;
  request.set_service(command.ready ? "ready" : "");
  const auto response =
      client.SendAndWait(credentials.Connect(server.ToString()), methods::kCheckHealth, request,
                         {.attempt_timeout = kHealthPatience, .cancel = stop});
  if (!response.ok()) {
    return {response.status().code(),
            absl::StrCat("The server at ", server.ToString(),
                         " fails the probe: ", response.status().message())};
  }
  if (response->status() == wire::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("The server at ", server.ToString(),
                                             " is not ready. 'feedline status' says why."));
}

}  // namespace

void AddHealthCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("health", "Exit with status 0 if a server is alive");
  HealthCommand& settings = RunWhenNamed(command, chosen, RunHealth);
  FlagSet flags(command, "Probe");
  flags.Text("server", "HOST:PORT", settings.address, "A dispatcher or a worker")->required();
  flags.Switch("--ready", settings.ready, "It must also be ready for work");
  AddSecurityFlags(command, settings.security, /*server=*/false);
  command.footer("Example: feedline health localhost:5050 --ready");
}

}  // namespace feedline
