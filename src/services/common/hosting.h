#pragma once

#include "absl/status/statusor.h"
#include "feedline/environment.h"
#include "reactor/rpc/server_base.h"

// Helpers with which a dispatcher or a worker checks and completes its Environment.
namespace feedline {

// Checks `environment`, also against a config's `port` and `loops`, and gives it an engine and a
// clock if it has none. Errors name the field.
absl::StatusOr<Environment> CompleteEnvironment(Environment environment, int port, int loops);

ServerBase::Options ServerOptions(const Environment& environment, Credentials credentials,
                                  bool inherits_allow_from = false);

}  // namespace feedline
