#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace feedline {

struct Command {
  // Runs until it is done or the token is signalled.
  std::function<absl::Status(const std::stop_token&)> run;
  // Whether a signal is this command's ordinary end. If so, it gives status 0 whatever `run`
  // returns. Any other command must produce a result, and a script must not go on without it.
  bool runs_until_signalled = false;
};

// Returns the command that the arguments name. An error's message is one line for the user.
absl::StatusOr<Command> ParseCommandLine(int argc, const char* const* argv);

// Each adds subcommands to `app`. The one that is named sets `chosen`, once its flags are parsed.
void AddServeCommands(CLI::App& app, Command& chosen);
void AddCredentialsCommand(CLI::App& app, Command& chosen);
void AddHealthCommand(CLI::App& app, Command& chosen);
void AddServerCommand(CLI::App& app, Command& chosen);
void AddRegisterCommand(CLI::App& app, Command& chosen);
void AddClusterSpecCommand(CLI::App& app, Command& chosen);
void AddStatusCommand(CLI::App& app, Command& chosen);
void AddListCommand(CLI::App& app, Command& chosen);
void AddRemoveCommand(CLI::App& app, Command& chosen);
void AddCancelSnapshotCommand(CLI::App& app, Command& chosen);
void AddProfileCommand(CLI::App& app, Command& chosen);
void AddBenchCommand(CLI::App& app, Command& chosen);
void AddBenchReportCommand(CLI::App& app, Command& chosen);
void AddBenchDispatcherCommand(CLI::App& app, Command& chosen);

// Makes `run` the chosen command if `command` is named. Returns the settings for its flags to fill.
template <typename Settings>
Settings& RunWhenNamed(CLI::App& command, Command& chosen,
                       absl::Status (*run)(const Settings&, const std::stop_token&),
                       bool runs_until_signalled = false) {
  const auto settings = std::make_shared<Settings>();
  command.callback([=, &chosen] {
    chosen = {[settings, run](const std::stop_token& stop) { return run(*settings, stop); },
              runs_until_signalled};
  });
  return *settings;
}

// Writes and flushes. A closed pipe is no error, since it means that the reader has had enough.
absl::Status PrintUnlessPipeIsClosed(const std::string& text);

}  // namespace feedline
