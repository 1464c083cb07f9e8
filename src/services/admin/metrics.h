#pragma once

#include <string>

#include "feedline/blocking_pool.h"
#include "feedline/service.h"
#include "feedline/wire/status.pb.h"
#include "reactor/trace/histogram.h"
#include "services/admin/activity.h"

namespace feedline {

// A server's metrics, in Prometheus' text format. `work` is a worker's, and null on a dispatcher.
// docs/operations.md lists them.
std::string FormatMetrics(const wire::ClusterStatus& status, const Service& service,
                          const DurationHistogram& loop_lag, const BlockingPool& pool,
                          const WorkTotals* work);

}  // namespace feedline
