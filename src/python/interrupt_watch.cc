#include "python/interrupt_watch.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <utility>

#include "feedline/clock.h"

namespace feedline {
namespace {

using SignalHandler = void (*)(int);

std::atomic<uint64_t> interrupts = 0;
std::atomic<SignalHandler> host_handler = nullptr;

void CountInterrupt(int signal) {
  ++interrupts;
  host_handler.load()(signal);
}

// signal.signal puts Python's handler back. Only that one is ever wrapped, since a later one may
// itself call the counter, and the two would then call each other for ever.
void WrapHostHandler() {
  struct sigaction action{};
  if (sigaction(SIGINT, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO) != 0 ||
      action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
    return;
  SignalHandler first = nullptr;
  if (!host_handler.compare_exchange_strong(first, action.sa_handler) && first != action.sa_handler)
    return;
  action.sa_handler = CountInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

InterruptWatch::InterruptWatch() : interrupts_seen_(interrupts) { WrapHostHandler(); }

absl::Status InterruptWatch::Check() {
  WrapHostHandler();
  const absl::Time now = SystemClock().Now();
  if (const uint64_t count = interrupts; std::exchange(interrupts_seen_, count) != count)
    interrupted_at_ = std::min(interrupted_at_, now);
  if (now - interrupted_at_ < kPatience) return absl::OkStatus();
  interrupted_at_ = absl::InfiniteFuture();
  return absl::CancelledError("Interrupted while waiting for an element. Reading may go on.");
}

}  // namespace feedline
