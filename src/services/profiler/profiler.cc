#include "services/profiler/profiler.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "services/profiler/capture.h"
#include "services/profiler/methods.h"

namespace feedline {
namespace {

absl::StatusOr<Capture::Plan> PlanCapture(const wire::ProfileRequest& request) {
  const wire::ProfileOptions& options = request.opts();
  const uint64_t milliseconds =
      options.duration_ms() != 0 ? options.duration_ms() : request.duration_ms();
  const int64_t most = absl::ToInt64Milliseconds(methods::kMaxProfileTime);
  if (milliseconds == 0 || std::cmp_greater(milliseconds, most)) {
    return absl::InvalidArgumentError(
        absl::StrCat("duration_ms is ", milliseconds, ". Set it between 1 and ", most, "."));
  }
  const auto start =
      static_cast<int64_t>(std::min<uint64_t>(options.start_timestamp_ns(), INT64_MAX));
  const absl::Duration delay = absl::FromUnixNanos(start) - absl::Now();
  if (delay > methods::kMaxProfileTime) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The capture would start in ", absl::FormatDuration(absl::Ceil(delay, absl::Seconds(1))),
        ", but a server waits at most ", absl::FormatDuration(methods::kMaxProfileTime),
        ". Shorten the delay, or check that the two machines' clocks agree."));
  }
  const uint32_t level = std::min<uint32_t>(options.host_tracer_level(), methods::kMaxTracerLevel);
  return Capture::Plan{.session = request.session_id(),
                       .delay = std::max(delay, absl::ZeroDuration()),
                       .duration = absl::Milliseconds(static_cast<int64_t>(milliseconds)),
                       .tracer_level = options.version() == 0 ? methods::kDefaultTracerLevel
                                                              : static_cast<int>(level)};
}

}  // namespace

Profiler::Profiler(Service& service, const std::shared_ptr<LoopGroup>& loops, BlockingPool& pool,
                   const Summarize& summarize) {
  service.Handle(
      methods::kProfile, [this, &loop = loops->control(), &pool](const auto& request, auto call) {
        absl::StatusOr<Capture::Plan> plan = PlanCapture(request);
        MutexLock lock(mutex_);
        if (closed_) plan = absl::UnavailableError("The server is stopping.");
        if (!plan.ok()) {
          std::move(call).Fail(plan.status());
        } else if (const auto joined = Capture::Join(*plan, std::move(call), loop, pool)) {
          capture_ = joined;
        }
      });
  service.Handle(methods::kTerminate, [](const auto& request, auto call) {
    Capture::Terminate(request.session_id());
    std::move(call).Finish(wire::Empty());
  });
  service.Handle(methods::kMonitor, [summarize](const auto& request, auto call) {
    summarize([stamp = request.timestamp(), call = std::move(call)](std::string text) mutable {
      if (stamp) text.insert(0, absl::FormatTime("%F %T %Z\n", absl::Now(), absl::UTCTimeZone()));
      wire::MonitorResponse response;
      response.set_data(std::move(text));
      std::move(call).Finish(response);
    });
  });
}

void Profiler::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
  if (const auto capture = capture_.lock()) capture->End();
}

}  // namespace feedline
