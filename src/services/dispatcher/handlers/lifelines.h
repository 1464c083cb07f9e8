#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <tuple>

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
    if (absl::Status named =
            limits::CheckName("The worker's address", request.worker_address().size());
        !named.ok()) {
      std::move(call).Fail(named);
      return;
    }
    // A worker may call again before its last call is known to have ended, so allow two calls for
    // each.
    if (open_.size() >= 2 * limits::kWorkers) {
      std::move(call).Fail(limits::Busy(limits::kWorkers, "workers"));
      return;
    }
    const Key key(request.worker_address(), request.worker_uid(), calls_taken_++);
    OpenCall& open = open_.try_emplace(key, std::move(call)).first->second;
    control_.state->OnConnectionOpened(request.worker_address(), request.worker_uid());
    open.on_cancel.emplace(open.call.cancellation(), [this, key, loops = control_.loops] {
      loops->control().Post([this, key] { OnEnded(key); });
    });
  }

  // Cancels the open calls.
  void Clear() { open_.clear(); }

 private:
  struct OpenCall {
    Call<wire::Empty> call;
    std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  };

  // The worker's address and uid, and a number for the call.
  using Key = std::tuple<std::string, int64_t, int64_t>;

  void OnEnded(const Key& key) {
    if (open_.erase(key) == 0) return;
    const auto& [address, uid, number] = key;
    if (open_.lower_bound(key) != open_.upper_bound({address, uid, INT64_MAX})) return;
    control_.state->OnConnectionClosed(address, uid);
    watch_.CatchUp();
  }

  Control& control_;
  WorkerWatch& watch_;
  std::map<Key, OpenCall> open_;
  int64_t calls_taken_ = 0;
};

}  // namespace feedline
