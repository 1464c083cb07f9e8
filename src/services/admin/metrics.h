#pragma once

#include <string>

#include "feedline/blocking_pool.h"
#include "feedline/service.h"
#include "feedline/wire/status.pb.h"
#include "reactor/trace/histogram.h"
#include "services/admin/activity.h"

namespace feedline {

// Returns a server's metrics, in Prometheus's text format. `work` is a worker's totals, and null on
// a dispatcher. docs/metrics.md lists the metrics.
std::string FormatMetrics(const wire::ClusterStatus& status, const Service& service,
                          const DurationHistogram& loop_lag, const BlockingPool& pool,
                          const WorkTotals* work);

}  // namespace feedline
