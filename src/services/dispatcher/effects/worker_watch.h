#pragma once

#include <functional>
#include <string>

#include "absl/time/time.h"
#include "feedline/rpc_client.h"
#include "reactor/access/credentials.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Probes the workers that have fallen silent. With exit_when_idle, it also tells all workers to
// stop once the dispatcher has been idle for long enough. Used only on the control loop, except for
// Close.
class WorkerWatch {
 public:
  static constexpr absl::Duration kTickInterval = absl::Milliseconds(500);
  static constexpr absl::Duration kProbeTimeout = absl::Seconds(3);

  // `exit_when_idle` may be infinite. `busy` says that there is work without a trainer.
  // `on_dismissed` should stop the dispatcher.
  WorkerWatch(Control& control, const Credentials& credentials, absl::Duration exit_when_idle,
              std::function<bool()> busy, std::function<void()> on_dismissed)
      : control_(control),
        credentials_(credentials),
        exit_when_idle_(exit_when_idle),
        busy_(std::move(busy)),
        on_dismissed_(std::move(on_dismissed)),
        client_(control.loop()) {}

  void Start() { Tick(); }

  // Does a tick's work now. After a pause, it must come before anything else that measures silence.
  void CatchUp();

  // Whether the workers have been told to stop, so that no trainer should begin.
  bool dismissing() const { return dismissing_; }

  // Cancels the calls under way. Not from the loop.
  void Close();

 private:
  void Tick();
  void Probe(const std::string& address);
  void DismissWorkers();

  Control& control_;
  const Credentials& credentials_;
  const absl::Duration exit_when_idle_;
  const std::function<bool()> busy_;
  const std::function<void()> on_dismissed_;
  RpcClient client_;
  absl::Time last_busy_ = absl::InfinitePast();
  bool dismissing_ = false;
  bool closed_ = false;
};

}  // namespace feedline
