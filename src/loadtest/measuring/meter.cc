#include "loadtest/measuring/meter.h"

#include <algorithm>
#include <utility>

namespace feedline {

Meter::Meter(const std::vector<size_t>& numbers, size_t all_readers, double rate)
    : all_readers_(all_readers), rate_(rate) {
  for (const size_t number : numbers) readers_.push_back({.number = number});
}

void Meter::Start(absl::Time now) {
  for (ReaderState& reader : readers_) {
    reader.free_since = now;
    reader.opening = is_open_loop() && !schedule_.has_value();
  }
}

void Meter::Measure(absl::Time schedule_start, Window window) {
  if (is_open_loop()) schedule_.emplace(schedule_start, rate_, all_readers_);
  window_ = window;
}

int64_t Meter::Wanted(size_t reader, absl::Time now) const {
  const ReaderState& state = readers_[reader];
  if (state.ended) return 0;
  const int64_t due = schedule_.has_value() ? schedule_->DueBy(state.number, now) : 0;
  return std::max<int64_t>(due - state.answered, 0) + (state.opening ? 1 : 0);
}

absl::Time Meter::WakeDue(absl::Time now, absl::FunctionRef<void(size_t reader)> wake) {
  if (!schedule_.has_value()) return absl::InfiniteFuture();
  // After a long pause, one round wakes everybody.
  next_request_ = std::max(next_request_, schedule_->DueBy(readers_.back().number, now) - 2);
  while (true) {
    const absl::Time due = schedule_->DueAt(number(next_reader_), next_request_);
    if (due > now) return due;
    wake(next_reader_);
    next_reader_ = (next_reader_ + 1) % readers_.size();
    if (next_reader_ == 0) ++next_request_;
  }
}

void Meter::OnArrived(size_t reader, std::string_view worker, int64_t elements, absl::Time now) {
  Slice* const slice = SliceAt(now);
  const bool has_room = workers_.size() < kMostWorkers || workers_.contains(worker);
  WorkerState& source = workers_[has_room ? worker : kOtherWorkers];
  source.last_answer = now;
  if (slice != nullptr) source.elements_in_window += elements;
  // There a request is answered only when its element is taken, since that may have come early.
  if (is_open_loop()) return;
  if (slice != nullptr) RecordAges(readers_[reader], elements, now, *slice);
  readers_[reader].free_since = now;
}

void Meter::OnTaken(size_t reader, int64_t elements, int64_t bytes, absl::Time now) {
  Slice* const slice = SliceAt(now);
  ReaderState& state = readers_[reader];
  pulse_.elements += elements;
  pulse_.bytes += bytes;
  pulse_.service.last_answer = now;
  if (!std::exchange(state.started, true)) ++pulse_.readers_started;
  if (slice != nullptr) {
    measured_.elements += elements;
    measured_.bytes += bytes;
    slice->elements += elements;
    state.elements_in_window += elements;
  }
  if (!is_open_loop()) return;
  if (slice != nullptr) RecordAges(state, elements, now, *slice);
  state.answered += elements - (std::exchange(state.opening, false) ? 1 : 0);
  state.free_since = now;
}

void Meter::OnError(const absl::Status& error, bool retryable, absl::Time now) {
  if (retryable) {
    pulse_.last_retried = error;
  } else {
    pulse_.first_final_error.Update(error);
  }
  Slice* const slice = SliceAt(now);
  if (slice == nullptr) return;
  ++slice->errors;
  ErrorTally& tally = measured_.errors[absl::StatusCodeToString(error.code())];
  if (tally.count++ == 0) tally.first_message = error.message();
  if (retryable) ++tally.retried;
}

void Meter::OnEpochEnded(int64_t epoch, absl::Time now) {
  if (epoch < pulse_.epochs) return;
  pulse_.epochs = epoch + 1;
  if (SliceAt(now) != nullptr) ++measured_.epochs;
}

void Meter::OnReaderEnded(size_t reader, const absl::Status& outcome, absl::Time now) {
  pulse_.fatal.Update(outcome);
  // A reader that failed still waits for its element.
  if (!outcome.ok()) return;
  SliceAt(now);
  if (std::exchange(readers_[reader].ended, true)) return;
  if (++pulse_.readers_ended == readers_.size()) EndWindow(now);
}

Pulse Meter::TakePulse() const {
  Pulse pulse = pulse_;
  for (const ReaderState& reader : readers_)
    pulse.service.Merge({.asked_since = WaitingSince(reader)});
  for (const auto& [address, worker] : workers_)
    pulse.workers[address].last_answer = worker.last_answer;
  return pulse;
}

Measurement Meter::Finish(absl::Time now) {
  EndWindow(std::min(now, window_.end));
  return measured_;
}

Slice* Meter::SliceAt(absl::Time now) {
  if (now >= window_.end) EndWindow(window_.end);
  if (window_is_over_ || now < window_.begin) return nullptr;
  return &measured_.series.At(now - window_.begin);
}

void Meter::EndWindow(absl::Time end) {
  if (std::exchange(window_is_over_, true)) return;
  measured_.readers = readers_.size();
  if (end <= window_.begin) return;
  measured_.length = end - window_.begin;
  measured_.series.Cover(measured_.length);
  for (size_t i = 0; i < readers_.size(); ++i) {
    const ReaderState& reader = readers_[i];
    const auto share = static_cast<double>(reader.elements_in_window);
    measured_.squared_shares += share * share;
    if (WaitingSince(reader) >= end) continue;
    const int64_t open = is_open_loop() ? Wanted(i, end - absl::Nanoseconds(1)) : 1;
    measured_.unanswered += open;
    RecordAges(reader, open, end, measured_.series.slices.back());
  }
  for (const Slice& slice : measured_.series.slices) measured_.latency.Merge(slice.latency);
  for (const auto& [address, worker] : workers_)
    measured_.elements_by_worker[address] = worker.elements_in_window;
}

absl::Time Meter::WaitingSince(const ReaderState& reader) const {
  if (reader.ended) return absl::InfiniteFuture();
  if (!is_open_loop() || reader.opening) return reader.free_since;
  if (!schedule_.has_value()) return absl::InfiniteFuture();
  return std::max(reader.free_since, schedule_->DueAt(reader.number, reader.answered));
}

void Meter::RecordAges(const ReaderState& reader, int64_t requests, absl::Time now, Slice& slice) {
  measured_.waits.Add(now - WaitingSince(reader));
  const int64_t unscheduled = is_open_loop() ? (reader.opening ? 1 : 0) : requests;
  slice.latency.Add(now - reader.free_since, unscheduled);
  if (!schedule_.has_value()) return;
  slice.latency.AddRamp(now - schedule_->DueAt(reader.number, reader.answered), schedule_->period(),
                        requests - unscheduled);
}

}  // namespace feedline
