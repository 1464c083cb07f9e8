#include <unistd.h>

#include <cerrno>
#include <iostream>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "reactor/loop/sleep.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"
#include "reactor/rpc/rpc_client.h"
#include "services/admin/methods.h"
#include "services/admin/status_text.h"

namespace feedline {
namespace {

constexpr absl::Duration kStatusTimeout = absl::Seconds(5);
constexpr absl::Duration kWatchPause = absl::Seconds(1);
constexpr const char* kClearScreen = "\x1B[H\x1B[2J";

struct StatusCommand {
  std::string address;
  bool watch = false;
  bool json = false;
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
      std::cout << (command.json ? StatusAsJson(*status, /*indented=*/!command.watch)
                                 : StatusAsText(*status))
                << (command.watch && !command.json ? "\n" : "") << std::flush;
    } else {
      const absl::Status error = ExplainNoStatus(status.status(), server.ToString(), credentials);
      // A watch outlasts a restart.
      if (!command.watch || !IsRetryable(error)) return error;
      std::cerr << error.message() << '\n';
    }
    // A pipe breaks once its reader has had enough.
    if (!std::cout && errno != EPIPE)
      return absl::DataLossError("Cannot write to standard output.");
    if (!command.watch || !std::cout) return absl::OkStatus();
    SleepUnlessStopped(kWatchPause, stop);
  }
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

}  // namespace feedline
