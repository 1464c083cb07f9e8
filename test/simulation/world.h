#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace feedline::simulation {

// Virtual time, chance and the network. One seed gives one history.
class World {
 public:
  using Event = std::function<void()>;

  explicit World(uint64_t seed) : random_(seed) {}

  absl::Time now() const { return now_; }
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int odds) { return Below(odds) == 0; }
  absl::Duration UpTo(int most_ms) { return absl::Milliseconds(Below(most_ms)); }

  void After(absl::Duration delay, Event event) { events_.emplace(now_ + delay, std::move(event)); }

  // Runs `strike` at intervals of up to `most_ms` while the storm lasts. It is told when the outage
  // that it causes should end.
  void KeepStriking(int most_ms, const std::function<void(absl::Time)>& strike) {
    After(UpTo(most_ms), [this, most_ms, strike] {
      if (!storm) return;
      // Most outages are short, and the others outlast anybody's patience.
      strike(now_ + UpTo(OneIn(3) ? 30'000 : 2000));
      KeepStriking(most_ms, strike);
    });
  }

  // Runs `event` now and at every interval, until it returns false.
  void Every(absl::Duration interval, const std::function<bool()>& event) {
    if (event()) After(interval, [this, interval, event] { Every(interval, event); });
  }

  // During a storm a message may be lost, repeated, or overtaken by much later ones.
  void Send(const Event& arrival) {
    for (int copies = !storm ? 1 : 1 + int{OneIn(15)} - int{OneIn(15)}; copies > 0; --copies) {
      After(absl::Milliseconds(1 + Below(storm && OneIn(20) ? 8000 : 5)), arrival);
    }
  }

  // False if `done` has not come true within `limit`.
  bool RunUntil(const std::function<bool()>& done, absl::Duration limit) {
    const absl::Time end = now_ + limit;
    while (!done()) {
      if (events_.empty() || events_.begin()->first > end) return false;
      const auto next = events_.extract(events_.begin());
      now_ = next.key();
      next.mapped()();
    }
    return true;
  }

  // Forgets what has yet to happen.
  void DropEvents() {
    while (!events_.empty()) std::exchange(events_, {});
  }

  void Note(const std::string& line) {
    absl::StrAppend(&log, absl::ToUnixMillis(now_), " ms: ", line, "\n");
  }

  // Keeps the first broken promise.
  void Expect(bool kept, const std::string& otherwise) {
    if (!kept && violation.empty()) violation = otherwise;
  }

  bool storm = false;
  // Whether to note each message too, which takes time.
  bool verbose = false;
  std::string violation;
  std::string log;

 private:
  std::mt19937_64 random_;
  absl::Time now_;
  std::multimap<absl::Time, Event> events_;
};

}  // namespace feedline::simulation
