#pragma once

#include <array>
#include <utility>

namespace feedline {

// The latencies that every report gives, by name.
inline constexpr std::array<std::pair<const char*, double>, 5> kReportedQuantiles = {
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}}};

}  // namespace feedline
