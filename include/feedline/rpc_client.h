#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <stop_token>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/call.h"
#include "feedline/channel.h"
#include "feedline/event_loop.h"
#include "feedline/method.h"
#include "feedline/mutex.h"
#include "feedline/stream.h"

// Calls to other gRPC servers. The details of a server's error arrive as the payloads of its
// status.
namespace feedline {

// Whether a call that failed with `status` may succeed if it is tried again. That is so for
// UNAVAILABLE, ABORTED and CANCELLED.
bool IsRetryable(const absl::Status& status);

// The options of an outbound call. A stream is never retried, so it uses only `cancel`, `deadline`
// and `metadata`.
struct CallOptions {
  // An attempt that takes longer fails as UNAVAILABLE. Set it only if the method is safe to repeat.
  absl::Duration attempt_timeout = absl::InfiniteDuration();
  // How long after the first failure to keep retrying. Pauses double from 10 ms up to a second.
  absl::Duration retry_for = absl::ZeroDuration();
  // Signalling this token ends the call promptly with CANCELLED.
  std::stop_token cancel = {};
  // Called with each failure that will be retried.
  std::function<void(const absl::Status&)> on_retry = nullptr;
  // The deadline, on the clock of absl::Now. The server is told of it. When it passes, the retries
  // end with DEADLINE_EXCEEDED.
  absl::Time deadline = absl::InfiniteFuture();
  // Metadata to send. A malformed entry fails the call with INVALID_ARGUMENT.
  CallMetadata metadata = {};
};

// Returns options that pass on the deadline and the cancellation of `caller`. They leave out its
// metadata, which may hold its secrets.
inline CallOptions OnBehalfOf(const IncomingCall& caller) {
  return {.cancel = caller.cancellation(), .deadline = caller.deadline()};
}

// Makes unary calls, and retries them without holding a thread. Thread-safe.
class RpcClient {
 public:
  // `loop` only times the pauses between attempts, and must outlive the client. Once it has
  // stopped, a call that would pause is CANCELLED.
  explicit RpcClient(EventLoop& loop) : loop_(loop) {}
  ~RpcClient() { Close(); }

  // Makes a call without blocking. `done` takes an absl::StatusOr<Response>. It runs exactly once,
  // on any thread, which may be this one.
  template <typename Request, typename Response, typename Done>
  void Send(const Channel& channel, Method<Request, Response> method, const Request& request,
            CallOptions options, Done done) {
    SendBytes(
        channel, method.path,
        [&request](grpc::ByteBuffer& bytes) { return internal::Serialize(request, bytes); },
        std::move(options),
        [done = std::move(done)](absl::Status status, const grpc::ByteBuffer& bytes) mutable {
          std::move(done)(status.ok() ? internal::ParseAs<Response>(bytes)
                                      : absl::StatusOr<Response>(std::move(status)));
        });
  }

  // Makes a call and waits for its result. Do not use it on an event loop, or on one of gRPC's
  // threads.
  template <typename Request, typename Response>
  absl::StatusOr<Response> SendAndWait(const Channel& channel, Method<Request, Response> method,
                                       const Request& request, CallOptions options) {
    std::packaged_task<absl::StatusOr<Response>(absl::StatusOr<Response>)> done(std::identity{});
    std::future<absl::StatusOr<Response>> result = done.get_future();
    Send(channel, method, request, std::move(options), std::move(done));
    return result.get();
  }

  // Gives the calls that are under way the time `grace` to end, and cancels the rest. It returns
  // once every `done` has run. Later calls fail with CANCELLED.
  void Close(absl::Duration grace = absl::ZeroDuration());

 private:
  class Outbound;
  using BytesDone = absl::AnyInvocable<void(absl::Status, const grpc::ByteBuffer&) &&>;

  void SendBytes(const Channel& channel, const char* path,
                 absl::FunctionRef<absl::Status(grpc::ByteBuffer&)> serialize, CallOptions options,
                 BytesDone done);
  void OnCallEnded();

  EventLoop& loop_;
  std::stop_source closing_;
  Mutex mutex_;
  std::condition_variable call_ended_;
  size_t calls_under_way_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A client's end of a stream. Read `responses` until it gives a status, since that is how you learn
// that the stream is over. The status is OUT_OF_RANGE if the server ended the stream with OK.
// Destroying both the reader and the writer cancels the stream.
template <typename Request, typename Response>
struct OutboundStream {
  StreamWriter<Request> requests;
  StreamReader<Response> responses;
};

namespace internal {

struct OpenedStream {
  std::shared_ptr<StreamEnd> end;
  // Aborts the stream when the last copy is destroyed.
  StreamHold hold;
};

OpenedStream OpenStream(const Channel& channel, const char* path, const StreamLimits& limits,
                        const CallOptions& options);

}  // namespace internal

// Begins a call of any streaming method.
template <typename Request, typename Response, MethodKind kKind>
OutboundStream<Request, Response> OpenStream(const Channel& channel,
                                             StreamingMethod<Request, Response, kKind> method,
                                             const CallOptions& options = {}) {
  const auto [end, hold] = internal::OpenStream(channel, method.path, method.limits, options);
  return {{end, internal::HoldForWriting(end, hold)}, {end, hold}};
}

// Begins a call of a server-streaming method, and sends its one request.
template <typename Request, typename Response>
StreamReader<Response> OpenStream(const Channel& channel,
                                  ServerStreamingMethod<Request, Response> method,
                                  const Request& request, const CallOptions& options) {
  const OutboundStream<Request, Response> stream = OpenStream(channel, method, options);
  stream.requests.Write(request);
  stream.requests.End();
  return stream.responses;
}

}  // namespace feedline
