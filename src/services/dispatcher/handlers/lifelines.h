#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>

#include "feedline/service.h"
#include "feedline/wire/extension.pb.h"
#include "services/common/limits.h"
#include "services/dispatcher/effects/worker_watch.h"

namespace feedline {

// Keeps the Lifeline calls of Feedline's workers open, and has a worker probed when its call ends.
// Used only on the control loop.
class Lifelines {
 public:
  Lifelines(Control& control, WorkerWatch& watch) : control_(control), watch_(watch) {}

  void Arrive(const wire::LifelineRequest& request, Call<wire::Empty> call) {
    // A worker that calls again may do so before the end of its last call is known.
    if (open_.size() >= 2 * limits::kWorkers) {
      std::move(call).Fail(limits::Busy(limits::kWorkers, "workers"));
      return;
    }
    const int64_t number = calls_taken_++;
    OpenCall& open = open_.try_emplace(number, std::move(call)).first->second;
    open.on_cancel.emplace(
        open.call.cancellation(), [this, number, request, loops = control_.loops] {
          loops->control().Post([this, number, request] {
            if (open_.erase(number) == 0) return;
            control_.state->OnConnectionClosed(request.worker_address(), request.worker_uid());
            watch_.CatchUp();
          });
        });
  }

  // Cancels the open calls.
  void Clear() { open_.clear(); }

 private:
  struct OpenCall {
    Call<wire::Empty> call;
    std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  };

  Control& control_;
  WorkerWatch& watch_;
  std::map<int64_t, OpenCall> open_;
  int64_t calls_taken_ = 0;
};

}  // namespace feedline
