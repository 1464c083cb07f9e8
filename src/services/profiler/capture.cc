#include "services/profiler/capture.h"

#include <grpcpp/support/byte_buffer.h>

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "engine/module_loader.h"
#include "services/common/limits.h"
#include "services/profiler/xspace.h"

namespace feedline {
namespace {

// How often a capture looks at its callers, at TensorFlow's memory, and for a module just loaded.
constexpr absl::Duration kCaptureTick = absl::Milliseconds(25);

}  // namespace

constinit Mutex Capture::mutex_;

std::weak_ptr<Capture>& Capture::Current() {
  static absl::NoDestructor<std::weak_ptr<Capture>> current;
  return *current;
}

std::shared_ptr<Capture> Capture::Join(const Plan& plan, Call<wire::ProfileResponse> call,
                                       EventLoop& loop, BlockingPool& pool) {
  MutexLock lock(mutex_);
  std::shared_ptr<Capture> capture = Current().lock();
  if (capture == nullptr) Current() = capture = std::make_shared<Capture>(plan, loop, pool);
  if (const absl::Status refusal = capture->Admit(plan); !refusal.ok()) {
    std::move(call).Fail(refusal);
    return nullptr;
  }
  capture->calls_.push_back(std::move(call));
  if (capture->calls_.size() == 1) capture->Advance();
  return capture;
}

void Capture::Terminate(std::string_view session) {
  MutexLock lock(mutex_);
  const std::shared_ptr<Capture> capture = Current().lock();
  if (capture != nullptr && capture->plan_.session == session) capture->EndLocked();
}

Capture::Capture(Plan plan, EventLoop& loop, BlockingPool& pool)
    : plan_(std::move(plan)), loop_(loop), pool_(pool), next_step_at_(loop.Now() + plan_.delay) {}

void Capture::End() {
  MutexLock lock(mutex_);
  EndLocked();
}

absl::Status Capture::Admit(const Plan& plan) const {
  if (ended_ || plan.session != plan_.session || plan.duration != plan_.duration) {
    // The code is TensorFlow's.
    return absl::InternalError(absl::StrCat(
        "Another profiling session is active in this process: '", absl::CEscape(plan_.session),
        "', of ", absl::FormatDuration(plan_.duration), ". Try again when it has ended."));
  }
  return calls_.size() < kMaxCallers ? absl::OkStatus()
                                     : limits::Busy(kMaxCallers, "calls for one profile");
}

void Capture::Advance() {
  if (ended_) return;
  std::erase_if(calls_, [](const UntypedCall& call) { return call.cancelled(); });
  const absl::Time now = loop_.Now();
  if (calls_.empty() || (spans_ != nullptr && now >= next_step_at_)) {
    EndLocked();
    return;
  }
  if (now >= next_step_at_) {
    spans_ = std::make_unique<SpanRecording>(kMaxSpans);
    next_step_at_ = now + plan_.duration;
  }
  if (spans_ != nullptr && plan_.tracer_level > 0 && TensorFlowModuleIsLoaded() &&
      !tracer_job_posted_) {
    tracer_job_posted_ = true;
    pool_.Run([self = shared_from_this()] { self->StartOrLimitTracer(); });
  }
  timer_ =
      loop_.StartTimer(std::min(kCaptureTick, next_step_at_ - now), [self = shared_from_this()] {
        MutexLock lock(mutex_);
        self->Advance();
      });
}

void Capture::EndLocked() {
  if (std::exchange(ended_, true)) return;
  if (spans_ != nullptr) spans_->Stop();
  pool_.Run(
      [self = shared_from_this(), calls = std::move(calls_), spans = std::move(spans_)]() mutable {
        self->Answer(std::move(calls), std::move(spans));
      });
  timer_ = {};
}

void Capture::StartOrLimitTracer() {
  {
    MutexLock lock(tracer_mutex_);
    if (tracer_ != nullptr) {
      tracer_->EnforceLimit();
    } else if (std::exchange(may_start_tracer_, false)) {
      if (const auto entry = FindInTensorFlowModule(kTensorFlowTracerEntryPoint); entry.ok()) {
        const auto start = reinterpret_cast<decltype(&FeedlineStartTensorFlowTracer)>(*entry);
        tracer_.reset(start(plan_.tracer_level, kMaxTensorFlowEvents));
        tracer_was_busy_ = tracer_ == nullptr;
      }
    }
  }
  MutexLock lock(mutex_);
  tracer_job_posted_ = false;
}

void Capture::Answer(Calls calls, std::unique_ptr<SpanRecording> recording) {
  grpc::ByteBuffer reply;
  const absl::Status status =
      internal::Serialize(Collect(std::move(recording), /*wanted=*/!calls.empty()), reply);
  {
    // First, so that whoever gets the answer can start the next capture.
    MutexLock lock(mutex_);
    Current().reset();
  }
  for (Call<wire::ProfileResponse>& call : calls) {
    if (status.ok()) {
      grpc::ByteBuffer shared = reply;
      std::move(call).FinishEncoded(shared);
    } else {
      std::move(call).Fail(status);
    }
  }
}

wire::ProfileResponse Capture::Collect(std::unique_ptr<SpanRecording> recording, bool wanted) {
  RecordedSpans spans = recording != nullptr ? std::move(*recording).Take() : RecordedSpans();
  recording.reset();
  TensorFlowTracer::Result events;
  MutexLock lock(tracer_mutex_);
  may_start_tracer_ = false;
  if (tracer_ != nullptr && wanted) events = tracer_->Finish(spans.began, spans.ended);
  tracer_.reset();
  wire::ProfileResponse response;
  if (!wanted) return response;

  XSpaceBuilder space(spans.began, spans.ended, events.plane);
  if (tracer_was_busy_) {
    space.Warn(spans.began, "TensorFlow's events are missing: the process is profiling itself.");
  }
  if (events.full_at != 0) {
    space.Warn(events.full_at,
               absl::StrCat("Dropped TensorFlow's events past the limit of ", kMaxTensorFlowEvents,
                            ". Shorten the capture, or lower host_tracer_level."));
  }
  if (spans.dropped > 0) {
    space.Warn(spans.full_at, absl::StrCat("Dropped ", spans.dropped, " spans past the limit of ",
                                           kMaxSpans, ". Shorten the capture."));
  }
  space.AddSpans(std::move(spans.spans), spans.threads);
  response.set_empty_trace(CountEvents(space.space()) == 0);
  wire::ProfileResponse::ToolData& tool = *response.add_tool_data();
  tool.set_name(methods::kXSpaceTool);
  tool.set_data(space.space().SerializeAsString());
  return response;
}

}  // namespace feedline
