#include "services/admin/worker_estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "services/common/limits.h"

namespace feedline {
namespace {

// The present number of workers counts as right if it falls short by less than both of the first
// two limits. It also does if one worker fewer would have less than the third to spare.
constexpr double kMostShortfallShare = 0.02;
constexpr double kMostShortfallWorkers = 0.25;
constexpr double kMostSpareWorkers = 0.5;
// Workers rest a little even when they are too few, while a trainer uses an epoch's last elements.
constexpr double kMostBusyShare = 0.85;

double Sum(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

// Elements a second. A rate more than one standard deviation from the mean counts as the median.
std::vector<double> RatesWithoutOutliers(const std::vector<double>& times) {
  std::vector<double> rates;
  for (const double time : times) {
    if (time > 0 && std::isfinite(time)) rates.push_back(1e9 / std::max(time, 1.0));
  }
  if (rates.size() < 2) return rates;
  std::ranges::sort(rates);
  const auto count = static_cast<double>(rates.size());
  const double median = rates[rates.size() / 2];
  const double mean = Sum(rates) / count;
  double squares = 0;
  for (const double rate : rates) squares += (rate - mean) * (rate - mean);
  const double deviation = std::sqrt(squares / (count - 1));
  std::ranges::replace_if(
      rates, [&](double rate) { return std::abs(rate - mean) > deviation; }, median);
  return rates;
}

int64_t RoundNeed(double exact, int64_t there) {
  const double least =
      std::ceil(exact - std::min(kMostShortfallShare * exact, kMostShortfallWorkers));
  const auto count = static_cast<double>(there);
  const bool is_close = count >= least && count <= std::ceil(exact + kMostSpareWorkers);
  return static_cast<int64_t>(std::clamp<double>(is_close ? count : least, 1, limits::kWorkers));
}

}  // namespace

int64_t WorkersNeeded(const std::vector<double>& trainer_times,
                      const std::vector<double>& worker_times, bool cached) {
  const std::vector<double> demand = RatesWithoutOutliers(trainer_times);
  const std::vector<double> supply = RatesWithoutOutliers(worker_times);
  if (demand.empty() || supply.empty()) return 0;
  const double wanted = cached ? std::ranges::max(demand) : Sum(demand);
  return RoundNeed(wanted * static_cast<double>(supply.size()) / Sum(supply),
                   std::ssize(worker_times));
}

int64_t WorkersNeededForLoad(double busy_workers, int64_t there) {
  return RoundNeed(busy_workers / kMostBusyShare, there);
}

double CombinedRate(const std::vector<double>& times) { return Sum(RatesWithoutOutliers(times)); }

int64_t CapEstimate(int64_t needed, int64_t registered) {
  return std::min({needed, 4 * registered, registered + 500});
}

}  // namespace feedline
