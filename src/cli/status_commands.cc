// `feedline status`, and `feedline health` for schedulers, whose probes lack TLS and the token.

#include <unistd.h>

#include <iostream>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "engine/errors.h"
#include "feedline/rpc_client.h"
#include "reactor/access/credentials.h"
#include "reactor/loop/sleep.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"
#include "reactor/rpc/codec.h"
#include "services/admin/methods.h"
#include "services/admin/status_text.h"

namespace feedline {
namespace {

constexpr absl::Duration kStatusTimeout = absl::Seconds(5);
constexpr absl::Duration kHealthTimeout = absl::Seconds(4);
constexpr absl::Duration kWatchPause = absl::Seconds(1);
constexpr const char* kClearScreen = "\x1B[H\x1B[2J";

struct StatusCommand {
  std::string address;
  bool watch = false;
  bool json = false;
  bool ready = false;
  Security security;
};

absl::Status ExplainNoStatus(const absl::Status& error, const std::string& address,
                             const Credentials& credentials) {
  std::string advice;
  if (absl::IsUnimplemented(error)) {
    advice = "It is not Feedline's. Under TensorFlow's dispatcher, ask a Feedline worker.";
  } else if (IsRetryable(error)) {
    advice = absl::StrCat("Give a running server's main port, and not its http_port. Or ",
                          credentials.MismatchHint(), ". (", error.message(), ")");
  }
  return {error.code(), absl::StrCat("The server at ", address, " gives no status. ",
                                     advice.empty() ? error.message() : advice)};
}

absl::Status RunStatus(const StatusCommand& command, const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const HostPort server, ParseServiceAddress("address", command.address));
  FL_ASSIGN_OR_RETURN(const Credentials credentials,
                      Credentials::Load(command.security, Credentials::Role::kClient));
  EventLoop loop("fl-status");
  RpcClient client(loop);
  const Channel channel = credentials.Connect(server.ToString());
  const bool redraws = command.watch && !command.json && isatty(STDOUT_FILENO) == 1;
  while (true) {
    const absl::StatusOr<wire::ClusterStatus> status = client.SendAndWait(
        channel, methods::kGetStatus, {}, {.attempt_timeout = kStatusTimeout, .cancel = stop});
    if (stop.stop_requested()) return absl::CancelledError("Interrupted before the answer came.");
    if (redraws) std::cout << kClearScreen << std::flush;
    if (status.ok()) {
      FL_RETURN_IF_ERROR(PrintUnlessPipeIsClosed(
          command.json ? ToJson(*status, /*indented=*/!command.watch)
                       : StatusAsText(*status) + (command.watch ? "\n" : "")));
    } else {
      const absl::Status error = ExplainNoStatus(status.status(), server.ToString(), credentials);
      // A watch outlasts a restart.
      if (!command.watch || !IsRetryable(error)) return error;
      std::cerr << error.message() << '\n';
    }
    if (!command.watch || !std::cout) return absl::OkStatus();
    SleepUnlessStopped(kWatchPause, stop);
  }
}

absl::Status RunHealth(const StatusCommand& command, const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const HostPort server, ParseServiceAddress("The address", command.address));
  FL_ASSIGN_OR_RETURN(const Credentials credentials,
                      Credentials::Load(command.security, Credentials::Role::kClient));
  EventLoop loop("fl-health");
  RpcClient client(loop);
  wire::HealthCheckRequest request;
  request.set_service(command.ready ? "ready" : "");
  const auto response =
      client.SendAndWait(credentials.Connect(server.ToString()), methods::kCheckHealth, request,
                         {.attempt_timeout = kHealthTimeout, .cancel = stop});
  FL_RETURN_IF_ERROR(
      Explained(response.status(), "The server at " + server.ToString() + " fails the probe"));
  if (response->status() == wire::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("The server at ", server.ToString(),
                                             " is not ready. 'feedline status' says why."));
}

}  // namespace

void AddStatusCommand(CLI::App& app, Command& chosen) {
  const auto settings = std::make_shared<StatusCommand>();
  CLI::App& command =
      *app.add_subcommand("status", "Show the workers and jobs, and what each job waits for");
  FlagSet flags(command, "Status");
  flags.Text("address", "HOST:PORT", settings->address, "A dispatcher, or a worker")->required();
  flags.Switch("--watch", settings->watch, "Show it again every second, until interrupted");
  flags.Switch("--json", settings->json, "Print it as JSON; with --watch, on one line each time");
  AddSecurityFlags(command, settings->security, /*server=*/false);
  command.footer("Example: feedline status localhost:5050 --watch");
  command.callback([settings, &chosen] {
    chosen = {.run = [settings](const std::stop_token& stop) { return RunStatus(*settings, stop); },
              .runs_until_signalled = settings->watch};
  });
}

void AddHealthCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("health", "Exit with status 0 if a server is alive");
  StatusCommand& settings = RunWhenNamed(command, chosen, RunHealth);
  FlagSet flags(command, "Probe");
  flags.Text("server", "HOST:PORT", settings.address, "A dispatcher or a worker")->required();
  flags.Switch("--ready", settings.ready, "It must also be ready for work");
  AddSecurityFlags(command, settings.security, /*server=*/false);
  command.footer("Example: feedline health localhost:5050 --ready");
}

}  // namespace feedline
