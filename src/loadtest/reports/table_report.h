#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "loadtest/peers/dispatcher_load.h"
#include "loadtest/results/verdict.h"

// Results as text for a terminal.
namespace feedline {

std::string FormatTable(const LoadResult& result, const LoadVerdict& verdict);
std::string FormatTable(const DispatcherReport& report);

// The worker that was out, or the service.
std::string SubjectOf(const Outage& outage);

// One line on an interval, without its newline.
std::string FormatRates(int64_t elements, int64_t bytes, absl::Duration interval);

}  // namespace feedline
