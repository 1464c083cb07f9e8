#include "services/worker/production/producer.h"

#include <algorithm>
#include <utility>

#include "absl/log/absl_log.h"
#include "reactor/macros.h"
#include "reactor/trace/trace.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

// Reading the clock costs about as much as encoding a small element, so only some are timed.
constexpr size_t kAlwaysTimedBytes = size_t{16} << 10U;
constexpr int64_t kTimedOneIn = 31;

}  // namespace

Producer::Producer(std::shared_ptr<WorkerRuntime> runtime, Options options)
    : runtime_(std::move(runtime)),
      options_(std::move(options)),
      account_(std::make_shared<MemoryBudget::Account>(runtime_->budget)),
      meter_(std::make_shared<TaskMeter>(options_.task_id, *runtime_->options.clock,
                                         runtime_->totals)),
      queue_(ReadAheadWindow().bytes(), [this] { OnRoom(); }) {}

std::optional<Producer::Queue::WaiterId> Producer::Read(const std::stop_token& cancel,
                                                        Queue::Reader reader) {
  if (trace_internal::capturing.load(std::memory_order_relaxed)) {
    reader = [span = std::make_unique<WaitSpan>("queue wait", options_.task_id),
              inner = std::move(reader)](absl::StatusOr<Item> item) mutable {
      span.reset();
      std::move(inner)(std::move(item));
    };
  }
  const std::optional<Queue::WaiterId> waiter = queue_.Pop(cancel, std::move(reader));
  if (!waiter.has_value()) return waiter;
  if (queue_.level().parked_readers > limits::kParkedCalls) {
    Withdraw(*waiter, limits::Busy(limits::kParkedCalls, "reads waiting for one task"));
  }
  OnStarved();
  return waiter;
}

void Producer::Withdraw(Queue::WaiterId waiter, absl::Status reason) {
  queue_.Withdraw(waiter, std::move(reason));
}

void Producer::Cancel(const absl::Status& reason) {
  // First, so that no reader gets the error with which a cancelled pipeline returns.
  queue_.Abort(reason);
  if (stop_.request_stop()) {
    // In no group, since the group's threads may all be inside pipelines that wait for this.
    runtime_->pool.Run([self = shared_from_this()] { self->CancelPipeline(); });
  }
  OnAdmitted();
  OnMemoryReleased();
}

void Producer::OnAdmitted() {
  std::unique_lock lock(mutex_);
  admission_has_news_ = true;
  if (!std::exchange(unadmitted_, false)) return;
  // The read that asked may have left, but the room is held from now on.
  demanded_ = true;
  Wake(std::move(lock));
}

void Producer::OnStarved() {
  std::unique_lock lock(mutex_);
  demanded_ = true;
  window_.OnStarved();
  Wake(std::move(lock));
}

void Producer::Hasten() {
  std::unique_lock lock(mutex_);
  window_.OnStarved();
  Wake(std::move(lock));
}

void Producer::OnRoom() {
  std::unique_lock lock(mutex_);
  window_.OnRoom(Now());
  Wake(std::move(lock));
}

void Producer::OnMemoryReleased() {
  std::unique_lock lock(mutex_);
  waiting_for_memory_ = false;
  Wake(std::move(lock));
}

void Producer::Wake(std::unique_lock<std::mutex> lock) {
  queue_.SetMaxBytes(window_.bytes());
  if (waiting_for_memory_ || unadmitted_ || std::exchange(running_, true)) return;
  if (!stop_.stop_requested()) meter_->Enter(TaskMeter::Phase::kWorking);
  lock.unlock();
  runtime_->pool.RunInGroup(options_.thread_group, [self = shared_from_this()] { self->Run(); });
}

void Producer::Run() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (stop_.stop_requested()) break;
    std::optional<MemoryBudget::Reservation> reservation =
        unadmitted_ ? std::nullopt : ReserveNext();
    if (!reservation.has_value()) {
      meter_->Enter(ReasonToPause());
      running_ = false;
      return;
    }
    admission_has_news_ = false;
    lock.unlock();
    if (!EnsureOpen()) continue;

    absl::StatusOr<std::optional<Encoding>> response = NextEncoding();
    if (stop_.stop_requested()) break;
    if (!response.ok()) {
      DeliverError(response.status());
    } else if (std::optional<Encoding>& bytes = *response; bytes.has_value()) {
      Deliver({EncodedElement(*std::move(bytes), *std::move(reservation))});
    } else {
      meter_->Enter(TaskMeter::Phase::kPaused);
      queue_.Close(options_.on_end(stop_.get_token()));
      break;
    }
  }
  ClosePipeline();
  options_.on_closed();
}

// Needs mutex_.
TaskMeter::Phase Producer::ReasonToPause() const {
  if (unadmitted_) return TaskMeter::Phase::kUnadmitted;
  if (waiting_for_memory_) return TaskMeter::Phase::kRefusedMemory;
  const bool cramped = open_pipeline_.pipeline != nullptr && queue_.level().items == 0;
  return cramped ? TaskMeter::Phase::kCramped : TaskMeter::Phase::kPaused;
}

// Needs mutex_, so that an event cannot slip between this decision and the end of running_.
std::optional<MemoryBudget::Reservation> Producer::ReserveNext() {
  const Queue::Level level = queue_.level();
  if (level.parked_readers > 0 || (demanded_ && level.items == 0)) return ReserveForWaitingReader();
  refused_at_ = absl::InfiniteFuture();
  if (level.full || open_pipeline_.pipeline == nullptr) return std::nullopt;
  return account_->ReserveSpeculatively(last_item_bytes_);
}

std::optional<MemoryBudget::Reservation> Producer::ReserveForWaitingReader() {
  const auto retry = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->OnMemoryReleased();
  };
  const absl::Time now = Now();
  std::optional<MemoryBudget::Reservation> reservation =
      now - std::min(refused_at_, now) >= options_.memory_patience
          ? account_->Overdraw(last_item_bytes_)
          : account_->ReserveOnDemand(last_item_bytes_, retry);
  waiting_for_memory_ = !reservation.has_value();
  if (reservation.has_value()) {
    refused_at_ = absl::InfiniteFuture();
  } else if (refused_at_ == absl::InfiniteFuture()) {
    refused_at_ = now;
    runtime_->loops.control().PostAfter(options_.memory_patience, retry);
  }
  return reservation;
}

// Returns whether there is a pipeline to go on with.
bool Producer::EnsureOpen() {
  if (open_pipeline_.pipeline != nullptr) return true;
  const Span span("build", options_.task_id);
  // Counted first, so that pipelines that open together see each other.
  ++runtime_->running_pipelines;
  absl::StatusOr<OpenPipeline> opened = options_.open(stop_.get_token());
  if (!opened.ok() || opened->pipeline == nullptr) {
    --runtime_->running_pipelines;
    if (!opened.ok() && !stop_.stop_requested()) DeliverError(opened.status());
    std::scoped_lock lock(mutex_);
    unadmitted_ = opened.ok() && !admission_has_news_;
    return false;
  }
  std::scoped_lock lock(pipeline_mutex_);
  open_pipeline_ = *std::move(opened);
  encoder_ = std::make_unique<ElementEncoder>(open_pipeline_.format, runtime_->pool);
  forecast_ = EndForecast(open_pipeline_.size);
  meter_->SetSize(open_pipeline_.size);
  return !stop_.stop_requested();
}

void Producer::DeliverError(const absl::Status& error) {
  ABSL_LOG_EVERY_N_SEC(WARNING, 1) << "A pipeline failed: " << error;
  meter_->OnError(error);
  Deliver({monitor_.OnError(error, Now()), open_pipeline_.pipeline != nullptr});
}

absl::StatusOr<std::optional<Encoding>> Producer::NextEncoding() {
  const absl::Time began = Now();
  std::optional<Span> producing(std::in_place, "produce", options_.task_id);
  FL_ASSIGN_OR_RETURN(std::optional<Element> element, open_pipeline_.pipeline->Next());
  producing.reset();
  if (!element.has_value()) return std::nullopt;
  const int64_t one_in = last_item_bytes_ < kAlwaysTimedBytes ? kTimedOneIn : 1;
  const bool timed = ++elements_made_ % one_in == 0;
  const absl::Time made = timed ? Now() : began;
  FL_ASSIGN_OR_RETURN(Encoding encoding, Encode(*std::move(element)));

  const absl::Time now = Now();
  meter_->OnElement(timed ? (now - made) * one_in : absl::ZeroDuration(), now);
  monitor_.OnElement(*open_pipeline_.pipeline, began, now);
  if (const auto remaining = forecast_.Count(now)) options_.on_end_forecast(*remaining);
  return encoding;
}

absl::StatusOr<Encoding> Producer::Encode(Element element) {
  const Span span("encode", options_.task_id);
  const bool as_response = read_by_get_element_;
  SnappyEffort effort = as_response ? SnappyEffort::kIfItPays : SnappyEffort::kIfItPaysWell;
  if (!compresses_where_pays_) effort = SnappyEffort::kNone;
  if (open_pipeline_.force_compression) effort = SnappyEffort::kAlways;
  if (as_response) return encoder_->Encode(element, effort);
  return encoder_->EncodeForStream(std::move(element), effort);
}

void Producer::Deliver(Item item) {
  const size_t bytes =
      item.element.ok() ? item.element->memory_bytes()
                        : EncodedElement::kOverheadBytes + item.element.status().message().size();
  if (item.element.ok()) last_item_bytes_ = bytes;
  std::unique_lock lock(mutex_);
  demanded_ = false;
  lock.unlock();
  const bool timed = bytes >= kAlwaysTimedBytes;
  const absl::Time began = timed ? Now() : absl::Time();
  const bool has_room = queue_.Push(std::move(item), bytes);
  if (timed) meter_->OnHandedOver(Now() - began);
  if (has_room) return;
  lock.lock();
  window_.OnFull(bytes, Now());
}

void Producer::CancelPipeline() {
  std::scoped_lock lock(pipeline_mutex_);
  if (open_pipeline_.pipeline != nullptr) open_pipeline_.pipeline->Cancel();
}

void Producer::ClosePipeline() {
  if (open_pipeline_.pipeline == nullptr) return;
  // The pipeline's own threads may be waiting for splits, and its destructor waits for them.
  stop_.request_stop();
  std::unique_lock lock(pipeline_mutex_);
  std::unique_ptr<Pipeline> closing = std::move(open_pipeline_.pipeline);
  lock.unlock();
  closing.reset();
  --runtime_->running_pipelines;
}

}  // namespace feedline
