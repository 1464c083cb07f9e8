#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "loadtest/results/result.h"

namespace feedline {

// One figure of a result.
struct Metric {
  enum class Unit : uint8_t { kNumber, kMilliseconds, kFraction };

  // Takes a name such as "rate" or "p99.9", in lower case. The error lists the names.
  static absl::StatusOr<Metric> Named(std::string_view name);

  // With its unit.
  std::string Format(double value) const;

  std::string name;
  Unit unit = Unit::kNumber;
  std::function<double(const LoadResult&)> of;
};

// A bound on one figure.
class Threshold {
 public:
  // Reads "p99<50ms", "rate >= 1000" or k6's "p(99)<50ms". An error says what was expected, and
  // leaves the text to the caller.
  static absl::StatusOr<Threshold> Parse(std::string_view text);

  const Metric& metric() const { return metric_; }

  Check Apply(const LoadResult& result) const;

 private:
  Metric metric_;
  bool is_upper_ = true;
  bool is_inclusive_ = false;
  double bound_ = 0;
};

}  // namespace feedline
