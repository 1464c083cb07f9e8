#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "loadtest/measuring/measurement.h"
#include "loadtest/measuring/pulse.h"

namespace feedline {

// The part of a long silence that lies in the window.
struct Outage {
  // Empty if the whole service was silent.
  std::string worker;
  // From the start of the window.
  absl::Duration at;
  absl::Duration length;
};

// Finds the times in which the service, or one worker, was asked for elements and gave no answer. A
// server that has not answered at all yet counts as starting, and not as having an outage. A state
// machine with no I/O, clock or lock.
class OutageWatch {
 public:
  static constexpr absl::Duration kDefaultLimit = absl::Seconds(2);
  // Any more are not listed.
  static constexpr size_t kMostOutages = 1000;
  // If two looks are further apart than this, the tester itself was not running, and could hear
  // nothing.
  static constexpr absl::Duration kLongestLookGap = absl::Seconds(1);

  // A silence of `limit` or more is an outage.
  OutageWatch(absl::Duration limit, Window window) : limit_(limit), window_(window) {}

  // `pulse` was taken just after `now`. An outage lasts until the first look that finds it over.
  void Look(absl::Time now, const Pulse& pulse);

  // Whether the last look found a silence that began in the window, and may yet become an outage.
  bool undecided() const { return undecided_; }

  const std::vector<Outage>& outages() const { return outages_; }

  // The longest time in the window for which the tester stood still, or zero.
  absl::Duration longest_standstill() const { return longest_standstill_; }

 private:
  // Returns whether it is out.
  bool LookAt(const std::string& worker, const Liveness& liveness, absl::Time now, bool may_begin);

  const absl::Duration limit_;
  const Window window_;
  absl::Time last_look_ = absl::InfiniteFuture();
  absl::Time awake_since_ = absl::InfinitePast();
  absl::Duration longest_standstill_;
  bool undecided_ = false;
  std::vector<Outage> outages_;
  // The index of each outage that goes on, by its worker.
  absl::flat_hash_map<std::string, size_t> ongoing_;
};

}  // namespace feedline
