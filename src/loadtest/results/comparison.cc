#include "loadtest/results/comparison.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "loadtest/results/sweep.h"
#include "loadtest/results/threshold.h"

namespace feedline {
namespace {

// Neighbouring slices are alike, so noise is judged from a few long batches of them.
constexpr size_t kNoiseBatches = 10;
constexpr double kAllowedDeviations = 3;

double MeanOf(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// The standard deviation, as a fraction of the mean.
double RelativeSpread(const std::vector<double>& values) {
  if (values.size() < 2 || MeanOf(values) == 0) return 0;
  const double mean = MeanOf(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / static_cast<double>(values.size() - 1)) / mean;
}

// The standard error of the figure, as a fraction of it, by the method of batch means.
double NoiseWithin(const LoadResult& result, const Metric& metric) {
  if (result.is_sweep()) return kSweepResolution / kAllowedDeviations;
  const Series& series = result.measured.series;
  std::vector<LoadResult> batches(std::min(kNoiseBatches, series.slices.size()));
  for (size_t i = 0; i < series.slices.size(); ++i) {
    Measurement& batch = batches[i * batches.size() / series.slices.size()].measured;
    batch.length += series.LengthOf(i, result.measured.length);
    batch.elements += series.slices[i].elements;
    batch.latency.Merge(series.slices[i].latency);
  }
  std::vector<double> values(batches.size());
  std::ranges::transform(batches, values.begin(), metric.of);
  return RelativeSpread(values) / std::sqrt(std::max<size_t>(values.size(), 1));
}

Check CompareFigure(const Metric& metric, const LoadResult& result,
                    const std::vector<LoadResult>& baselines, double tolerance) {
  std::vector<double> values;
  std::vector<double> errors;
  for (const LoadResult& baseline : baselines) {
    values.push_back(metric.of(baseline));
    errors.push_back(NoiseWithin(baseline, metric));
  }
  // The difference of two runs varies more than either does.
  const double noise =
      kAllowedDeviations * std::numbers::sqrt2 * std::max(MeanOf(errors), RelativeSpread(values));
  const double standard = MeanOf(values);
  const double value = metric.of(result);
  // The allowance is a factor, and not a difference, so that no amount of noise lets a rate of zero
  // pass.
  const double factor = 1 + tolerance + noise;
  const bool is_latency = metric.unit == Metric::Unit::kMilliseconds;
  const double bound = is_latency ? standard * factor : standard / factor;
  return {
      .condition = absl::StrFormat("%s %s %s (baseline %s, tolerance %.3g%%, noise %.1f%%)",
                                   metric.name, is_latency ? "<=" : ">=", metric.Format(bound),
                                   metric.Format(standard), 100 * tolerance, 100 * noise),
      .found = absl::StrFormat("%s, %+.1f%%", metric.Format(value), 100 * (value / standard - 1)),
      .passed = is_latency ? value <= bound : value >= bound};
}

}  // namespace

absl::Status CheckBaseline(const LoadResult& baseline, bool for_sweep) {
  if (baseline.is_sweep() != for_sweep) {
    return absl::InvalidArgumentError(absl::StrCat(for_sweep
                                                       ? "It is a single run, and this is a sweep"
                                                       : "It is a sweep, and this is a single run",
                                                   ". Save a baseline with the same flags."));
  }
  if (baseline.broke_off || !baseline.outages.empty() || baseline.measured.elements == 0 ||
      (for_sweep && baseline.HighestRate() == 0)) {
    return absl::InvalidArgumentError(
        "It had an outage, broke off or reached no rate, so anything would pass beside it. Save a "
        "sound run.");
  }
  return absl::OkStatus();
}

std::vector<Check> CompareWithBaselines(const LoadResult& result,
                                        const std::vector<LoadResult>& baselines,
                                        double tolerance) {
  if (result.is_sweep()) {
    const Metric highest{.name = "highest rate", .of = &LoadResult::HighestRate};
    return {CompareFigure(highest, result, baselines, tolerance)};
  }
  std::vector<Check> checks;
  for (const char* name : {"rate", "p50", "p99"})
    checks.push_back(CompareFigure(*Metric::Named(name), result, baselines, tolerance));
  return checks;
}

std::string DescribeOtherLoad(const LoadResult& result, const LoadResult& baseline) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view name, auto field) {
    if (baseline.load.*field != result.load.*field) {
      differences.push_back(
          absl::StrCat(name, " ", baseline.load.*field, " and not ", result.load.*field));
    }
  };
  compare("transport", &Load::transport);
  compare("workers", &Load::workers);
  compare("readers", &Load::readers);
  compare("dataset", &Load::dataset_id);
  compare("sharding", &Load::sharding);
  if (!result.is_sweep()) compare("target rate", &Load::target_rate);
  if (differences.empty()) return "";
  return absl::StrCat("The baseline had another load: ", absl::StrJoin(differences, "; "), ".");
}

}  // namespace feedline
