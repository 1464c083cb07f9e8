#include "loadtest/results/result.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

absl::Status CheckMergeable(const std::vector<LoadResult>& results) {
  const auto refuse = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat("These results cannot be merged: ", words...));
  };
  const Load& first = results.front().load;
  std::set<std::string> testers;
  for (const LoadResult& result : results) {
    const Load& load = result.load;
    if (result.is_sweep()) return refuse("one is a sweep. Give that one alone.");
    if (load.transport != first.transport || load.dataset_id != first.dataset_id) {
      return refuse("one read '", first.dataset_id, "' by ", first.transport, ", and another '",
                    load.dataset_id, "' by ", load.transport, ". Give each tester the same flags.");
    }
    if ((load.target_rate > 0) != (first.target_rate > 0))
      return refuse("only some had a --rate. Give one to each tester, or to none.");
    for (const std::string& tester : result.testers) {
      if (!testers.insert(tester).second)
        return refuse("the run ", tester, " is in two of them. Give each run once.");
    }
  }
  return absl::OkStatus();
}

// Several testers see the same outage.
std::vector<Outage> JoinOverlapping(std::vector<Outage> outages) {
  std::ranges::stable_sort(outages, {}, &Outage::at);
  std::vector<Outage> joined;
  for (Outage& outage : outages) {
    const auto same = std::ranges::find_if(joined, [&outage](const Outage& earlier) {
      return earlier.worker == outage.worker && earlier.at + earlier.length >= outage.at;
    });
    if (same != joined.end()) {
      same->length = std::max(same->length, outage.at + outage.length - same->at);
    } else if (joined.size() < OutageWatch::kMostOutages) {
      joined.push_back(std::move(outage));
    }
  }
  return joined;
}

// A merged result does not record the gaps between its own testers, so its whole window counts.
absl::Duration TimeTogether(const std::vector<LoadResult>& results) {
  absl::Time last_start = absl::InfinitePast();
  absl::Time first_end = absl::InfiniteFuture();
  absl::Duration apart;
  for (const LoadResult& result : results) {
    last_start = std::max(last_start, result.began);
    first_end = std::min(first_end, result.began + result.measured.length);
    apart += result.measured.length - result.together.value_or(result.measured.length);
  }
  return std::max(first_end - last_start - apart, absl::ZeroDuration());
}

// `part` began no earlier than `whole`.
void AddResult(const LoadResult& part, LoadResult& whole) {
  const absl::Duration offset = part.began - whole.began;
  whole.measured.Merge(part.measured, offset);
  whole.load.workers =
      std::max({whole.load.workers, part.load.workers, whole.measured.elements_by_worker.size()});
  whole.load.readers += part.load.readers;
  whole.load.connections += part.load.connections;
  whole.load.threads += part.load.threads;
  whole.load.target_rate += part.load.target_rate;
  whole.testers.insert(whole.testers.end(), part.testers.begin(), part.testers.end());
  for (const Outage& outage : part.outages)
    whole.outages.push_back({outage.worker, outage.at + offset, outage.length});
  whole.tester_cpu_cores += part.tester_cpu_cores;
  if (whole.tester_limit.empty()) whole.tester_limit = part.tester_limit;
  if (whole.ended_early.empty() || part.broke_off) whole.ended_early = part.ended_early;
  whole.broke_off = whole.broke_off || part.broke_off;
}

}  // namespace

std::optional<double> LoadResult::ElementByteRate() const {
  if (!IsLean(load.transport)) return PerSecond(measured.bytes, measured.length);
  if (!load.element_size.has_value()) return std::nullopt;
  return measured.rate() * static_cast<double>(*load.element_size);
}

std::optional<double> LoadResult::WireByteRate() const {
  if (!IsLean(load.transport)) return std::nullopt;
  return PerSecond(measured.bytes, measured.length);
}

double LoadResult::HighestRate() const {
  double highest = 0;
  for (const SweepStep& step : steps) {
    if (step.missed.empty()) highest = std::max(highest, step.target_rate);
  }
  return highest;
}

absl::StatusOr<LoadResult> MergeResults(std::vector<LoadResult> results) {
  if (results.size() == 1) return std::move(results.front());
  FL_RETURN_IF_ERROR(CheckMergeable(results));
  std::ranges::stable_sort(results, {}, &LoadResult::began);
  LoadResult whole = results.front();
  for (size_t i = 1; i < results.size(); ++i) AddResult(results[i], whole);
  whole.together = TimeTogether(results);
  whole.outages = JoinOverlapping(std::move(whole.outages));
  return whole;
}

}  // namespace feedline
