#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <stop_token>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace feedline {

struct Command {
  // Runs until it is done or the token is signalled.
  std::function<absl::Status(const std::stop_token&)> run;
  // A signal is its ordinary end, and gives status 0 whatever `run` returns. Any other command owes
  // a result, and a script must not go on without it.
  bool runs_until_signalled = false;
};

// An error is one line for the user.
absl::StatusOr<Command> ParseCommandLine(int argc, const char* const* argv);

// Each adds subcommands to `app`. The one that is named sets `chosen`, once its flags are parsed.
void AddServeCommands(CLI::App& app, Command& chosen);
void AddClusterCommands(CLI::App& app, Command& chosen);
void AddStatusCommand(CLI::App& app, Command& chosen);
void AddCatalogCommands(CLI::App& app, Command& chosen);
void AddProfileCommand(CLI::App& app, Command& chosen);
void AddBenchCommands(CLI::App& app, Command& chosen);

}  // namespace feedline
