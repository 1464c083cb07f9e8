#pragma once

#include <functional>
#include <stop_token>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "services/worker/runtime/runtime.h"

// The calls that a worker's tasks make to the dispatcher.
namespace feedline {

// For calls that are safe to repeat.
inline constexpr absl::Duration kAttemptTimeout = absl::Seconds(10);

// The options for such a call from a pipeline. `on_stalled` runs at each failed attempt after the
// first few seconds.
inline CallOptions RepeatableCall(const WorkerRuntime& runtime, std::function<void()> on_stalled,
                                  std::stop_token cancel) {
  const Clock& clock = *runtime.options.clock;
  return {
      .attempt_timeout = kAttemptTimeout,
      .cancel = std::move(cancel),
      .on_retry = [&clock, on_stalled = std::move(on_stalled),
                   stalls_at = clock.Now() + absl::Seconds(5)](const absl::Status& /*failure*/) {
        if (clock.Now() >= stalls_at) on_stalled();
      }};
}

// Blocks, and retries for dispatcher_timeout_ms unless `options` gives a time.
template <typename Request, typename Response>
absl::StatusOr<Response> AskDispatcher(WorkerRuntime& runtime, Method<Request, Response> method,
                                       const Request& request, CallOptions options) {
  const HostPort& address = runtime.options.dispatcher_address;
  if (options.retry_for == absl::ZeroDuration())
    options.retry_for = runtime.options.dispatcher_timeout;
  options.on_retry = [&address, also = std::move(options.on_retry)](const absl::Status& status) {
    ABSL_LOG_EVERY_N_SEC(WARNING, 10) << "A pipeline is waiting for the dispatcher at "
                                      << address.ToString() << ": " << status.message();
    if (also) also(status);
  };
  absl::StatusOr<Response> response =
      runtime.client.SendAndWait(runtime.dispatcher, method, request, std::move(options));
  if (response.ok()) return response;
  return absl::Status(response.status().code(),
                      absl::StrCat(response.status().message(), " (", method.path,
                                   " on the dispatcher at ", address.ToString(), ")"));
}

// Does not block. Tries until the report is delivered or the worker stops.
template <typename Request, typename Response>
void TellDispatcher(WorkerRuntime& runtime, Method<Request, Response> method,
                    const Request& report) {
  ++runtime.reports_under_way;
  runtime.client.Send(runtime.dispatcher, method, report,
                      {.attempt_timeout = kAttemptTimeout, .retry_for = absl::InfiniteDuration()},
                      [&runtime](const absl::StatusOr<Response>& result) {
                        ABSL_LOG_IF(WARNING, !result.ok())
                            << "Cannot report on a task: " << result.status();
                        --runtime.reports_under_way;
                      });
}

}  // namespace feedline
