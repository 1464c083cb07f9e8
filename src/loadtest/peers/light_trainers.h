#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "feedline/wire/dispatcher.pb.h"
#include "loadtest/peers/light_peer.h"
#include "loadtest/peers/light_workers.h"

// Imitation trainers, which make all the calls that TensorFlow's trainers make to a dispatcher, but
// read no elements. Each has a connection of its own. Used only on the group's loop.
namespace feedline {

// A trainer for each job runs one epoch after another, until `epochs` have ended in all. An epoch
// ends as soon as it has started.
class ShortEpochs {
 public:
  ShortEpochs(PeerGroup& group, LightWorkers& workers, const std::vector<int64_t>& jobs,
              size_t epochs);

  size_t ended() const { return ended_; }
  // From asking for an epoch until the trainer has its list of tasks, and each worker its task.
  const LatencyHistogram& start_times() const { return start_times_; }

 private:
  struct Member {
    explicit Member(PeerGroup& group) : peer(group) {}

    LightPeer peer;
    wire::GetOrCreateIterationRequest epoch;
    wire::IterationClientId client;
    absl::Time asked_at;
  };

  void Begin(Member& trainer);
  void AwaitTasks(Member& trainer);
  void AwaitEnd(Member& trainer);

  PeerGroup& group_;
  LightWorkers& workers_;
  size_t unbegun_;
  size_t ended_ = 0;
  LatencyHistogram start_times_;
  std::deque<Member> members_;
};

// Trainers that share one epoch, which never ends.
class SteadyTrainers {
 public:
  // They join in turn, over one heartbeat interval.
  SteadyTrainers(PeerGroup& group, int64_t job, size_t count);

  size_t joined() const { return joined_; }

  // Each releases its client, and sends no more heartbeats.
  void Leave();

 private:
  struct Member {
    explicit Member(PeerGroup& group) : peer(group) {}

    LightPeer peer;
    std::optional<wire::IterationClientId> client;
  };

  void Join(Member& trainer);
  void Heartbeat(Member& trainer);

  PeerGroup& group_;
  wire::GetOrCreateIterationRequest epoch_;
  std::deque<Member> members_;
  size_t joined_ = 0;
  bool leaving_ = false;
};

}  // namespace feedline
