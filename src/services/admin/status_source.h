#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "feedline/blocking_pool.h"
#include "feedline/loop_group.h"
#include "services/admin/survey.h"

namespace feedline {

// Makes a server's status. It makes one at a time and shares it among all who are waiting, so that
// many viewers cost little more than one. Used only on the control loop.
class StatusSource {
 public:
  using Status = std::shared_ptr<const wire::ClusterStatus>;
  // Runs on the pool.
  using Receiver = absl::AnyInvocable<void(const Status&) &&>;

  static constexpr absl::Duration kSampleInterval = absl::Seconds(5);
  static constexpr size_t kSamples = 120;

  StatusSource(std::shared_ptr<LoopGroup> loops, BlockingPool& pool, std::function<Survey()> survey)
      : loops_(std::move(loops)), pool_(pool), survey_(std::move(survey)) {}

  // Gives `receiver` a status that is taken after this call. If too many receivers are waiting, it
  // is destroyed without being run.
  void Get(Receiver receiver);

  // From now on, statuses include the history of the rates.
  void KeepHistory();

 private:
  void Begin();

  const std::shared_ptr<LoopGroup> loops_;
  BlockingPool& pool_;
  const std::function<Survey()> survey_;
  bool busy_ = false;
  std::vector<Receiver> waiting_;
  std::deque<wire::ClusterStatus::Sample> history_;
};

}  // namespace feedline
