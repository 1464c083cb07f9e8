#pragma once

#include <grpc/support/time.h>
#include <grpcpp/alarm.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "feedline/clock.h"
#include "feedline/mutex.h"
#include "feedline/stream.h"
#include "reactor/rpc/codec.h"
#include "reactor/rpc/host_callback.h"

namespace feedline {

// The logic that a client's and a server's end of a stream share, on one of gRPC's two-way
// reactors. It lives until both gRPC and the handles have let go of it.
//
// A stream is first open. Then it is *ending*, when it takes no more writes. Finally it is
// *closed*, when it starts no more operations.
//
// Operations start under the lock, so that none can start after the last one. That is safe because
// gRPC never runs their reactions inline. A write is the exception. It starts outside the lock,
// since its reaction would otherwise wait for the lock during a system call, and the last operation
// waits for any write anyway. Callbacks run, and messages are destroyed, outside the lock.
template <typename Reactor>
class Duplex : public internal::StreamEnd, public Reactor {
 public:
  void Read(OnMessage on_message) final {
    MutexLock lock(mutex_);
    if (read_end_.ok() && reader_ == nullptr) {
      reader_ = std::move(on_message);
      if (!closed_) this->StartRead(&incoming_);
      return;
    }
    const absl::Status end = read_end_;
    lock.unlock();
    std::move(on_message)(
        end.ok() ? absl::FailedPreconditionError(
                       "Another Read of this stream is under way. Wait for its message first.")
                 : end);
  }

  bool Write(absl::StatusOr<absl::Cord> message, Callback on_sent, internal::BoundBy bound) final {
    MutexLock lock(mutex_);
    if (ending_) return false;
    const bool was_idle = !writing();
    absl::Status fault = message.status();
    if (!was_idle && bound == internal::BoundBy::kLimit) fault.Update(CheckRoom());
    if (!fault.ok()) {
      BeginEnding(fault);
      return false;
    }
    unsent_bytes_ += message->size() + kBytesAroundMessage;
    outgoing_.push_back({*std::move(message), std::move(on_sent)});
    if (!was_idle) return true;
    const grpc::WriteOptions options = PrepareWrite();
    lock.unlock();
    this->StartWrite(&on_its_way_, options);
    return true;
  }

  void End(const absl::Status& status) final {
    MutexLock lock(mutex_);
    if (!ending_) BeginEnding(status);
  }

  void Abort(const absl::Status& error) final {
    std::vector<Outgoing> dropped;
    MutexLock lock(mutex_);
    if (closed_) return;
    dropped = TakeWaiting();
    Break(error.ok() ? absl::CancelledError("The stream was aborted.") : error);
  }

  void ExpectEnd() final {
    MutexLock lock(mutex_);
    StartEndTimeout();
  }

  bool ended() const final {
    MutexLock lock(mutex_);
    return ending_;
  }

  void OnEnd(OnOutcome on_end) final {
    if (on_end == nullptr) return;
    MutexLock lock(mutex_);
    if (self_ != nullptr) {
      on_end_.push_back(std::move(on_end));
      return;
    }
    const absl::Status outcome = status_;
    lock.unlock();
    std::move(on_end)(outcome);
  }

  // For a handler or a callback of this stream's.
  template <typename Function, typename... Arguments>
  void RunOrAbort(Function&& function, Arguments&&... arguments) {
    if (!RunHostCallback(std::forward<Function>(function), std::forward<Arguments>(arguments)...))
      Abort(absl::CancelledError("A callback of the stream threw an exception."));
  }

 protected:
  explicit Duplex(const StreamLimits& limits) : limits_(limits) {}

  // Keeps this object alive for gRPC, until Conclude. Call it before anything else.
  void Keep(std::shared_ptr<Duplex> self) {
    MutexLock lock(mutex_);
    self_ = std::move(self);
  }

  virtual absl::Status CheckIncoming(size_t /*bytes*/) const { return absl::OkStatus(); }
  // The stream is broken, or the peer has finished sending.
  virtual void OnReadFailed() = 0;
  virtual void BeforeFirstWrite() {}
  // The stream is ending, and all that was written has gone.
  virtual void OnDelivered() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  // The peer takes no more. The stream is ending, with nothing left to write.
  virtual void OnWriteFailed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  // Makes whatever is under way fail, if that is needed to finish.
  virtual void Interrupt() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  // The stream is closed, and no write is under way. It runs once.
  virtual void OnQuiet() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;

  void Close() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ending_ = true;
    if (!std::exchange(closed_, true) && !writing()) OnQuiet();
  }

  // Closes the stream early, with `error`.
  void Break(absl::Status error) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    status_ = std::move(error);
    broken_ = true;
    Interrupt();
    Close();
  }

  // Gives `end` to the waiting reader and to later ones, unless they have been given another.
  void TellReaders(const absl::Status& end) {
    MutexLock lock(mutex_);
    read_end_.Update(end);
    OnMessage reader = std::exchange(reader_, nullptr);
    lock.unlock();
    if (reader != nullptr) RunOrAbort(std::move(reader), end);
  }

  // For OnDone. It may destroy this object.
  void Conclude(const absl::Status& outcome, const absl::Status& read_end) {
    MutexLock lock(mutex_);
    const auto last = std::move(self_);
    const auto alarm = std::move(alarm_);
    std::vector<OnOutcome> listeners = std::move(on_end_);
    ending_ = closed_ = true;
    status_ = outcome;
    lock.unlock();
    TellReaders(read_end);
    for (OnOutcome& listener : listeners) RunHostCallback(std::move(listener), outcome);
  }

  bool writing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !outgoing_.empty(); }
  bool closed() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return closed_; }
  bool broken() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return broken_; }
  // What End or Break was given.
  absl::Status status() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return status_; }
  Mutex& mutex() const ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

 private:
  struct Outgoing {
    absl::Cord message;
    Callback on_sent;
  };

  // What each message counts for beyond its bytes, so that empty messages also count against the
  // limit.
  static constexpr size_t kBytesAroundMessage = sizeof(Outgoing);

  absl::Status CheckRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (unsent_bytes_ < limits_.max_unsent_bytes) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("The stream has ", unsent_bytes_,
                     " bytes waiting, and its max_unsent_bytes is ", limits_.max_unsent_bytes,
                     ". Read faster, or have the writer wait until messages are sent."));
  }

  void BeginEnding(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ending_ = true;
    status_ = status;
    if (writing()) {
      StartEndTimeout();
    } else {
      OnDelivered();
    }
  }

  // Sets the buffer hint if another message follows, so that they share packets. The first write
  // never has the hint. It also carries the metadata, and gRPC would hold it for ever.
  grpc::WriteOptions PrepareWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    grpc::WriteOptions options;
    if (!std::exchange(has_written_, true)) {
      BeforeFirstWrite();
    } else if (outgoing_.size() > 1) {
      options.set_buffer_hint();
    }
    grpc::ByteBuffer bytes = ToByteBuffer(outgoing_.front().message);
    on_its_way_.Swap(&bytes);
    if (expects_end_) RenewEndTimeout();
    return options;
  }

  // Leaves only the message that is on its way.
  std::vector<Outgoing> TakeWaiting() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<Outgoing> waiting;
    for (; outgoing_.size() > 1; outgoing_.pop_back())
      waiting.push_back(std::move(outgoing_.back()));
    return waiting;
  }

  void StartEndTimeout() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!std::exchange(expects_end_, true) && writing()) RenewEndTimeout();
  }

  void RenewEndTimeout() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    give_up_at_ = SystemClock().Now() + limits_.end_timeout;
    if (alarm_ == nullptr && give_up_at_ != absl::InfiniteFuture()) SetAlarm(limits_.end_timeout);
  }

  // A Service has no loop, so gRPC keeps the time. An alarm cannot be set from its own callback.
  void SetAlarm(absl::Duration delay) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    alarm_ = std::make_unique<grpc::Alarm>();
    alarm_->Set(gpr_time_from_millis(absl::ToInt64Milliseconds(delay) + 1, GPR_TIMESPAN),
                [weak = std::weak_ptr(self_)](bool expired) {
                  if (const auto alive = weak.lock(); alive != nullptr && expired) alive->OnAlarm();
                });
  }

  void OnAlarm() {
    std::vector<Outgoing> dropped;
    MutexLock lock(mutex_);
    alarm_.reset();
    if (closed_ || !writing()) return;
    if (const absl::Duration left = give_up_at_ - SystemClock().Now();
        left > absl::ZeroDuration()) {
      SetAlarm(left);
      return;
    }
    dropped = TakeWaiting();
    Break(absl::DeadlineExceededError(
        absl::StrCat("The stream has ended, and its peer took no message for the end_timeout of ",
                     absl::FormatDuration(limits_.end_timeout), ".")));
  }

  void OnReadDone(bool ok) final {
    if (!ok) {
      OnReadFailed();
      return;
    }
    grpc::ByteBuffer bytes;
    MutexLock lock(mutex_);
    OnMessage reader = std::exchange(reader_, nullptr);
    bytes.Swap(&incoming_);
    lock.unlock();
    if (reader == nullptr) return;
    if (const absl::Status fault = CheckIncoming(bytes.Length()); !fault.ok()) {
      RunOrAbort(std::move(reader), Reject(fault));
    } else {
      RunOrAbort(std::move(reader), ToCord(bytes));
    }
  }

  void OnWriteDone(bool ok) final {
    std::vector<Outgoing> dropped;
    grpc::ByteBuffer bytes;
    std::optional<grpc::WriteOptions> next;
    MutexLock lock(mutex_);
    if (!ok || closed_) dropped = TakeWaiting();
    Outgoing sent = std::move(outgoing_.front());
    outgoing_.pop_front();
    bytes.Swap(&on_its_way_);
    unsent_bytes_ -= sent.message.size() + kBytesAroundMessage;
    if (closed_) {
      OnQuiet();
    } else if (!ok) {
      ending_ = true;
      OnWriteFailed();
    } else if (writing()) {
      next = PrepareWrite();
    } else if (ending_) {
      OnDelivered();
    }
    lock.unlock();
    if (next.has_value()) this->StartWrite(&on_its_way_, *next);
    if (ok && sent.on_sent != nullptr) RunOrAbort(std::move(sent.on_sent));
  }

  const StreamLimits limits_;

  mutable Mutex mutex_;
  // Keeps this object alive for as long as gRPC uses it.
  std::shared_ptr<Duplex> self_ ABSL_GUARDED_BY(mutex_);
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<OnOutcome> on_end_ ABSL_GUARDED_BY(mutex_);

  grpc::ByteBuffer incoming_ ABSL_GUARDED_BY(mutex_);
  OnMessage reader_ ABSL_GUARDED_BY(mutex_);
  absl::Status read_end_ ABSL_GUARDED_BY(mutex_);

  // The messages to send. The first one is being written.
  std::deque<Outgoing> outgoing_ ABSL_GUARDED_BY(mutex_);
  // It belongs to the write that is under way.
  grpc::ByteBuffer on_its_way_;
  // The size of outgoing_. It is not updated once the stream is ending.
  size_t unsent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool has_written_ ABSL_GUARDED_BY(mutex_) = false;

  bool expects_end_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time give_up_at_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<grpc::Alarm> alarm_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
