#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "cli/commands.h"
#include "feedline/dispatcher.h"
#include "feedline/worker.h"

// What the commands that start servers share.
namespace feedline {

// Scripts wait for this line, so it must be the first and must not sit in a buffer.
void AnnounceListening(const std::string& address);

// These run a server until it stops. `on_started` comes before the announcement.
absl::Status ServeDispatcher(const DispatcherConfig& config, const std::stop_token& stop,
                             const std::function<void()>& on_started = nullptr);
absl::Status ServeWorker(const WorkerConfig& config, const std::stop_token& stop,
                         const std::function<void()>& on_started = nullptr);

// Gives `worker` what AddServerFlags has set in `dispatcher`, but for the ports.
void CopyServerFlags(const DispatcherConfig& dispatcher, WorkerConfig& worker);

// These add `feedline server`, `feedline credentials` and `feedline health`.
void AddServerCommand(CLI::App& app, Command& chosen);
void AddCredentialsCommand(CLI::App& app, Command& chosen);
void AddHealthCommand(CLI::App& app, Command& chosen);

// Returns the settings for the command's flags to fill in.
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

}  // namespace feedline
