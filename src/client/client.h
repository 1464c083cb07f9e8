#pragma once

#include <memory>

#include "client/links/reader_context.h"
#include "client/runtime/client_runtime.h"
#include "feedline/client.h"

namespace feedline {

// The public NewClient, with the options that only tests change.
absl::StatusOr<std::unique_ptr<Client>> NewClient(const ClientConfig& config,
                                                  ClientRuntime::Options options);

// Like Client::Read, but tells `watcher` of each arrival, for the load tester. `watcher` is not
// called once the reader has been closed.
absl::StatusOr<std::unique_ptr<Reader>> NewReader(std::shared_ptr<ClientRuntime> runtime,
                                                  ReadOptions options, LinkWatcher watcher);

}  // namespace feedline
