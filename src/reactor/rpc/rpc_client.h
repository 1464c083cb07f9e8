#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <future>
#include <stop_token>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/event_loop.h"
#include "feedline/service.h"
#include "reactor/access/credentials.h"
#include "reactor/loop/mutex.h"
#include "reactor/rpc/codec.h"

namespace feedline {

// Whether another try may succeed: UNAVAILABLE, ABORTED or CANCELLED.
bool IsRetryable(const absl::Status& status);

// Whether a connection failed because the two ends disagree on TLS, which time will not mend.
bool IsTlsMismatch(const absl::Status& status);

struct CallOptions {
  // An attempt that takes longer fails as UNAVAILABLE. Set it only if the method is safe to repeat.
  absl::Duration attempt_timeout = absl::InfiniteDuration();
  // How long after the first failure to keep retrying. Pauses double from 10 ms up to a second.
  absl::Duration retry_for = absl::ZeroDuration();
  // Ends the call promptly with CANCELLED.
  std::stop_token cancel = {};
  // Told of each failure that will be retried.
  std::function<void(const absl::Status&)> on_retry = nullptr;
};

// Makes outbound unary calls, and retries them without holding a thread. Thread-safe.
class RpcClient {
 public:
  // `loop` only times the pauses between attempts. It must run until Close returns.
  explicit RpcClient(EventLoop& loop) : loop_(loop) {}
  ~RpcClient() { Close(); }

  // `done` takes an absl::StatusOr<Response>. It runs exactly once, on any thread, perhaps this
  // one.
  template <typename Request, typename Response, typename Done>
  void Send(const Channel& channel, Method<Request, Response> method, const Request& request,
            CallOptions options, Done done) {
    SendMessage(
        channel, method.path, request, std::move(options),
        [done = std::move(done)](absl::Status status, const grpc::ByteBuffer& bytes) mutable {
          absl::StatusOr<Response> result(std::in_place);
          if (status.ok()) status = Parse(bytes, *result);
          if (!status.ok()) result = std::move(status);
          std::move(done)(std::move(result));
        });
  }

  // The same, for a thread that may block: neither a loop nor one of gRPC's.
  template <typename Request, typename Response>
  absl::StatusOr<Response> SendAndWait(const Channel& channel, Method<Request, Response> method,
                                       const Request& request, CallOptions options) {
    std::packaged_task<absl::StatusOr<Response>(absl::StatusOr<Response>)> done(std::identity{});
    std::future<absl::StatusOr<Response>> result = done.get_future();
    Send(channel, method, request, std::move(options), std::move(done));
    return result.get();
  }

  // Gives the calls under way `grace` to end, cancels the rest, and returns once every `done` has
  // run. Later calls fail with CANCELLED.
  void Close(absl::Duration grace = absl::ZeroDuration());

 private:
  class Outbound;
  using BytesDone = absl::AnyInvocable<void(absl::Status, const grpc::ByteBuffer&) &&>;

  void SendMessage(const Channel& channel, const char* path,
                   const google::protobuf::MessageLite& request, CallOptions options,
                   BytesDone done);
  void OnCallEnded();

  EventLoop& loop_;
  std::stop_source closing_;
  Mutex mutex_;
  std::condition_variable call_ended_;
  size_t calls_under_way_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
