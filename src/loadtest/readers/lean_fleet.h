#pragma once

#include <memory>

#include "loadtest/calls/job_session.h"
#include "loadtest/readers/fleet.h"

namespace feedline {

// Returns a fleet of lean readers, which decode nothing. The dispatcher sees them as one trainer.
// The fleet uses `session` from its start until it is destroyed. It does so on a thread of its own,
// so a slow dispatcher holds up neither the reading nor the measuring.
std::unique_ptr<Fleet> NewLeanFleet(JobSession& session, const Load& load, JobPlan job);

}  // namespace feedline
