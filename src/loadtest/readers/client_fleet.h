#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "feedline/client.h"
#include "loadtest/readers/fleet.h"

namespace feedline {

// Feedline's own readers, with one client for each thread. Each reads from every worker, and loads
// from each cache line of every tensor. If they are several, the job must have a name.
absl::StatusOr<std::unique_ptr<Fleet>> NewClientFleet(const ClientConfig& config, const Load& load,
                                                      JobPlan job);

}  // namespace feedline
