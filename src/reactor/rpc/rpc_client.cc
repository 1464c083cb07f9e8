#include "feedline/rpc_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub_callback.h>

#include <algorithm>
#include <optional>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/rpc/client_context.h"
#include "reactor/rpc/grpc_status.h"

namespace feedline {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Seconds(1);

}  // namespace

bool IsRetryable(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsAborted(status) || absl::IsCancelled(status) ||
         (absl::IsUnknown(status) &&
          status.message().starts_with(grpc_internals::kBrokenStreamText));
}

// One call, through all its attempts. The attempt or the pause under way owns it. Whoever ends that
// phase, under mutex_, decides what follows, so `done_` runs once.
class RpcClient::Outbound : public std::enable_shared_from_this<Outbound> {
 public:
  Outbound(RpcClient& client, Channel channel, const char* path, const grpc::ByteBuffer& request,
           CallOptions options, BytesDone done)
      : client_(client),
        channel_(std::move(channel)),
        path_(path),
        request_(request),
        options_(std::move(options)),
        done_(std::move(done)) {}

  // A loop that stops drops its timers, and with them any call that is pausing.
  ~Outbound() {
    if (done_ == nullptr) return;
    MutexLock lock(mutex_);
    pause_.reset();
    lock.unlock();
    End(CallCancelled());
  }

  void Start() {
    const auto cancel = [call = weak_from_this()] {
      if (const auto alive = call.lock()) alive->Cancel();
    };
    on_cancel_.emplace(options_.cancel, cancel);
    on_close_.emplace(client_.closing_.get_token(), cancel);
    Attempt();
  }

 private:
  void Attempt() {
    MutexLock lock(mutex_);
    if (cancelled_) {
      lock.unlock();
      End(CallCancelled());
      return;
    }
    const auto context = context_ = std::make_shared<grpc::ClientContext>();
    lock.unlock();
    attempt_deadline_ = std::min(options_.deadline, absl::Now() + options_.attempt_timeout);
    grpc::GenericStubCallback(
        PrepareContext(channel_, options_.metadata, attempt_deadline_, *context))
        .UnaryCall(context.get(), path_, {}, &request_, &response_,
                   [self = shared_from_this()](const grpc::Status& status) {
                     self->OnAttemptEnded(FromGrpcStatus(status));
                   });
  }

  void OnAttemptEnded(absl::Status status) {
    if (absl::IsDeadlineExceeded(status) && attempt_deadline_ < options_.deadline) {
      status = absl::UnavailableError(
          absl::StrCat("no answer within ", absl::FormatDuration(options_.attempt_timeout)));
    }
    if (!IsRetryable(status) || MustGiveUp()) {
      End(std::move(status));
      return;
    }
    if (absl::Now() >= options_.deadline) {
      End(absl::DeadlineExceededError(
          absl::StrCat("The deadline passed while the call was retried: ", status.message())));
      return;
    }
    if (options_.on_retry) options_.on_retry(status);
    Pause();
  }

  // The first call starts the time for retries.
  bool MustGiveUp() {
    const absl::Time now = client_.loop_.Now();
    give_up_at_ = std::min(give_up_at_, now + options_.retry_for);
    MutexLock lock(mutex_);
    return cancelled_ || now >= give_up_at_;
  }

  void Pause() {
    // Jitter keeps the clients of a restarted server from returning all at once.
    const absl::Duration pause =
        std::min(next_pause_ * absl::Uniform(absl::InsecureBitGen(), 0.5, 1.0),
                 options_.deadline - absl::Now());
    next_pause_ = std::min(2 * next_pause_, kLongestPause);
    MutexLock lock(mutex_);
    if (cancelled_) {
      lock.unlock();
      End(CallCancelled());
      return;
    }
    pause_ = client_.loop_.StartTimer(pause, [self = shared_from_this()] { self->EndPause(); });
  }

  // Starts the next attempt, unless another thread has ended the pause already.
  void EndPause() {
    MutexLock lock(mutex_);
    if (!pause_.has_value()) return;
    pause_.reset();
    lock.unlock();
    Attempt();
  }

  void Cancel() {
    MutexLock lock(mutex_);
    cancelled_ = true;
    const bool is_pausing = pause_.has_value();
    const auto context = context_;
    lock.unlock();
    if (is_pausing) {
      EndPause();
    } else if (context != nullptr) {
      context->TryCancel();
    }
  }

  void End(absl::Status status) {
    std::exchange(done_, nullptr)(std::move(status), response_);
    client_.OnCallEnded();
  }

  RpcClient& client_;
  const Channel channel_;
  const std::string path_;
  const grpc::ByteBuffer request_;
  const CallOptions options_;
  BytesDone done_;
  grpc::ByteBuffer response_;
  absl::Time attempt_deadline_;
  absl::Time give_up_at_ = absl::InfiniteFuture();
  absl::Duration next_pause_ = kFirstPause;

  Mutex mutex_;
  std::shared_ptr<grpc::ClientContext> context_ ABSL_GUARDED_BY(mutex_);
  std::optional<EventLoop::Timer> pause_ ABSL_GUARDED_BY(mutex_);
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;

  std::optional<std::stop_callback<Callback>> on_cancel_;
  std::optional<std::stop_callback<Callback>> on_close_;
};

void RpcClient::SendBytes(const Channel& channel, const char* path,
                          absl::FunctionRef<absl::Status(grpc::ByteBuffer&)> serialize,
                          CallOptions options, BytesDone done) {
  grpc::ByteBuffer bytes;
  absl::Status status = CheckOutboundCall(channel, options);
  if (status.ok()) status = serialize(bytes);
  if (!status.ok()) {
    std::move(done)(std::move(status), bytes);
    return;
  }
  {
    MutexLock lock(mutex_);
    ++calls_under_way_;
  }
  std::make_shared<Outbound>(*this, channel, path, bytes, std::move(options), std::move(done))
      ->Start();
}

void RpcClient::OnCallEnded() {
  MutexLock lock(mutex_);
  if (--calls_under_way_ == 0) call_ended_.notify_all();
}

void RpcClient::Close(absl::Duration grace) {
  const auto idle = [this]()
                        ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return calls_under_way_ == 0; };
  MutexLock lock(mutex_);
  call_ended_.wait_for(lock, absl::ToChronoNanoseconds(grace), idle);
  lock.unlock();
  closing_.request_stop();
  lock.lock();
  call_ended_.wait(lock, idle);
}

}  // namespace feedline
