#pragma once

#include <functional>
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

// Copies the settings that AddServerFlags has put in `dispatcher` to `worker`, except for the
// ports.
void CopyServerFlags(const DispatcherConfig& dispatcher, WorkerConfig& worker);

}  // namespace feedline
