#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "feedline/blocking_pool.h"
#include "feedline/loop_group.h"
#include "feedline/service.h"
#include "reactor/trace/trace.h"
#include "services/common/limits.h"
#include "services/journal/journal.h"

namespace feedline {

// The event loop that owns all of a dispatcher's state. It also has the functions that bring
// requests to the loop, and that send replies once they are durable.
struct ControlLoop {
  // `store` is null without a journal.
  ControlLoop(std::shared_ptr<LoopGroup> given_loops, std::unique_ptr<Store> store,
              Journal::Source source)
      : loops(std::move(given_loops)), journal(std::move(store), std::move(source), loops) {}

  EventLoop& loop() const { return loops->control(); }
  absl::Time Now() const { return loop().Now(); }

  // Serves `method` on the loop. `take` gets the request and the call, which it may park.
  template <typename Request, typename Response, typename Take>
  void Serve(Service& service, Method<Request, Response> method, Take take) {
    service.Handle(method, [this, take, path = method.path](Request request, Call<Response> call) {
      if (queued_requests >= limits::kParkedCalls) {
        std::move(call).Fail(limits::Busy(limits::kParkedCalls, "queued requests"));
        return;
      }
      ++queued_requests;
      loop().Post(
          [this, take, path, request = std::move(request), call = std::move(call)]() mutable {
            const Span span(path);
            --queued_requests;
            if (const absl::Status refusal = why_not_serve(); !refusal.ok()) {
              std::move(call).Fail(refusal);
              return;
            }
            take(std::move(request), std::move(call));
            apply_effects();
          });
    });
  }

  // Answers a call from the state. `result` is sent once everything that it may reveal is durable.
  // If it is certain that the reply was never sent, `undo` runs.
  template <typename Response>
  void Reply(Call<Response> call, std::type_identity_t<absl::StatusOr<Response>> result,
             Callback undo = nullptr) {
    const auto finish = [](Call<Response> due, const auto& answer) {
      std::move(due).Finish(answer);
    };
    FinishWhenDurable(std::move(call), std::move(result), finish, std::move(undo));
  }

  // The same, with a response that is serialized already.
  void ReplyEncoded(UntypedCall call, absl::StatusOr<absl::Cord> result) {
    const auto finish = [](UntypedCall due, const absl::StatusOr<absl::Cord>& answer) {
      if (!answer.ok()) {
        std::move(due).Fail(answer.status());
        return;
      }
      std::move(due).FinishEncoded(*answer);
    };
    FinishWhenDurable(std::move(call), std::move(result), finish, nullptr);
  }

  // Shared with the pool's jobs, since one that is stuck outlives the server.
  const std::shared_ptr<LoopGroup> loops;
  BlockingPool pool{{}};
  Journal journal;
  // Call it after changing the state, other than from a request's handler.
  std::function<void()> apply_effects = [] {};
  // Not OK while requests must be refused.
  std::function<absl::Status()> why_not_serve = [] { return absl::OkStatus(); };
  std::atomic<size_t> queued_requests = 0;
  int64_t replies = 0;

  template <typename AnyCall, typename Result, typename Finish>
  void FinishWhenDurable(AnyCall call, Result result, Finish finish, Callback undo) {
    journal.WhenDurable([this, finish, call = std::move(call), result = std::move(result),
                         undo = std::move(undo)](const absl::Status& durable) mutable {
      if (undo != nullptr && (!durable.ok() || call.cancelled())) {
        std::move(undo)();
        loop().Post(apply_effects);
        std::move(call).Fail(durable.ok() ? absl::CancelledError() : durable);
      } else if (!durable.ok()) {
        std::move(call).Fail(durable);
      } else if (loops->size() == 1) {
        finish(std::move(call), result);
      } else {
        // Serializing and sending cost more than deciding, so other loops take them in turn.
        loops->For(replies++).Post(
            [finish, call = std::move(call), result = std::move(result)]() mutable {
              finish(std::move(call), result);
            });
      }
    });
  }
};

}  // namespace feedline
