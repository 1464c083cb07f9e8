#include "feedline/clock.h"

#include <chrono>

#include "absl/base/no_destructor.h"

namespace feedline {
namespace {

class SteadyClock final : public Clock {
 public:
  absl::Time Now() const override {
    return absl::UnixEpoch() +
           absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  }
};

}  // namespace

Clock& SystemClock() {
  static absl::NoDestructor<SteadyClock> clock;
  return *clock;
}

absl::Time FakeClock::Now() const {
  std::scoped_lock lock(time_mutex_);
  return now_;
}

void FakeClock::Watch(const void* watcher, const std::function<void()>& on_jump) {
  std::scoped_lock lock(watchers_mutex_);
  watchers_[watcher] = on_jump;
}

void FakeClock::Unwatch(const void* watcher) {
  std::scoped_lock lock(watchers_mutex_);
  watchers_.erase(watcher);
}

void FakeClock::Advance(absl::Duration duration) {
  {
    std::scoped_lock lock(time_mutex_);
    now_ += duration;
  }
  std::scoped_lock lock(watchers_mutex_);
  for (const auto& [watcher, on_jump] : watchers_) on_jump();
}

}  // namespace feedline
