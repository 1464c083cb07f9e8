#pragma once

#include <memory>

#include "loadtest/calls/job_session.h"
#include "loadtest/readers/fleet.h"

namespace feedline {

// Lean readers, which decode nothing, and which the dispatcher sees as one trainer. The fleet uses
// `session` from its start until it is destroyed, on a thread of its own, so a dispatcher that is
// slow holds up neither reading nor measuring.
std::unique_ptr<Fleet> NewLeanFleet(JobSession& session, const Load& load, JobPlan job);

}  // namespace feedline
