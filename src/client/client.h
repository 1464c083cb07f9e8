#pragma once

#include <memory>

#include "client/runtime/client_runtime.h"
#include "feedline/client.h"

namespace feedline {

// The public NewClient, with the options that only tests and the load tester change.
absl::StatusOr<std::unique_ptr<Client>> NewClient(const ClientConfig& config,
                                                  ClientRuntime::Options options);

}  // namespace feedline
