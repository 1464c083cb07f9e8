#include "loadtest/readers/precise_timer.h"

#include <sys/timerfd.h>
#include <unistd.h>
#include <uv.h>

#include <cstdint>
#include <utility>

#include "absl/log/absl_check.h"

namespace feedline {

struct PreciseTimer::Handle {
  std::function<void()> on_due;
  int descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  uv_poll_t poll{};
};

PreciseTimer::PreciseTimer(EventLoop& loop, std::function<void()> on_due)
    : handle_(new Handle{std::move(on_due)}) {
  ABSL_PCHECK(handle_->descriptor >= 0) << "Cannot make a timer";
  ABSL_CHECK_EQ(uv_poll_init(loop.uv_loop(), &handle_->poll, handle_->descriptor), 0);
  handle_->poll.data = handle_;
  uv_poll_start(&handle_->poll, UV_READABLE, [](uv_poll_t* poll, int /*status*/, int /*events*/) {
    const Handle& handle = *static_cast<Handle*>(poll->data);
    if (uint64_t expiries = 0; read(handle.descriptor, &expiries, sizeof(expiries)) > 0)
      handle.on_due();
  });
}

PreciseTimer::~PreciseTimer() {
  uv_close(reinterpret_cast<uv_handle_t*>(&handle_->poll), [](uv_handle_t* poll) {
    const Handle* const handle = static_cast<Handle*>(poll->data);
    close(handle->descriptor);
    delete handle;
  });
}

void PreciseTimer::Start(absl::Duration delay) {
  const itimerspec once{.it_value = absl::ToTimespec(delay)};
  timerfd_settime(handle_->descriptor, 0, &once, nullptr);
}

}  // namespace feedline
