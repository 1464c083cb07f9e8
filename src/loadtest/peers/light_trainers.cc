#include "loadtest/peers/light_trainers.h"

#include "transfer/methods.h"

namespace feedline {
namespace {

wire::ClientHeartbeatRequest HeartbeatOf(const wire::IterationClientId& client) {
  wire::ClientHeartbeatRequest request;
  request.set_iteration_client_id(client.iteration_client_id());
  request.set_target_processing_time_nsec(kLightPeerElementNs);
  return request;
}

}  // namespace

ShortEpochs::ShortEpochs(PeerGroup& group, LightWorkers& workers, const std::vector<int64_t>& jobs,
                         size_t epochs)
    : group_(group), workers_(workers), unbegun_(epochs) {
  for (const int64_t job : jobs) {
    members_.emplace_back(group).epoch.set_job_id(job);
    Begin(members_.back());
  }
}

void ShortEpochs::Begin(Member& trainer) {
  if (unbegun_ == 0) return;
  --unbegun_;
  trainer.epoch.set_repetition(trainer.epoch.repetition() + 1);
  trainer.asked_at = group_.loop.Now();
  trainer.peer.Ask(methods::kGetOrCreateIteration, trainer.epoch,
                   [this, &trainer](const auto& client) {
                     trainer.client = client;
                     AwaitTasks(trainer);
                   });
}

void ShortEpochs::AwaitTasks(Member& trainer) {
  trainer.peer.Ask(
      methods::kClientHeartbeat, HeartbeatOf(trainer.client), [this, &trainer](const auto& news) {
        if (news.task_info().empty()) {
          trainer.peer.Pause(group_.heartbeat_interval, [this, &trainer] { AwaitTasks(trainer); });
          return;
        }
        const int64_t iteration = news.task_info(0).iteration_id();
        workers_.WhenAllHaveTasks(iteration, [this, &trainer, iteration] {
          start_times_.Add(group_.loop.Now() - trainer.asked_at);
          workers_.FinishTasks(iteration, [this, &trainer] { AwaitEnd(trainer); });
        });
      });
}

void ShortEpochs::AwaitEnd(Member& trainer) {
  trainer.peer.Ask(
      methods::kClientHeartbeat, HeartbeatOf(trainer.client), [this, &trainer](const auto& news) {
        if (!news.iteration_finished()) {
          trainer.peer.Pause(group_.heartbeat_interval, [this, &trainer] { AwaitEnd(trainer); });
          return;
        }
        trainer.peer.Tell(methods::kReleaseIterationClient, trainer.client, [this, &trainer] {
          ++ended_;
          Begin(trainer);
        });
      });
}

SteadyTrainers::SteadyTrainers(PeerGroup& group, int64_t job, size_t count) : group_(group) {
  epoch_.set_job_id(job);
  epoch_.set_repetition(1);
  for (size_t i = 0; i < count; ++i) {
    Member& trainer = members_.emplace_back(group);
    trainer.peer.Pause(group.heartbeat_interval * i / count, [this, &trainer] { Join(trainer); });
  }
}

void SteadyTrainers::Leave() {
  leaving_ = true;
  for (Member& trainer : members_)
    trainer.peer.Pause(absl::ZeroDuration(), [this, &trainer] { Heartbeat(trainer); });
}

void SteadyTrainers::Join(Member& trainer) {
  trainer.peer.Ask(methods::kGetOrCreateIteration, epoch_, [this, &trainer](const auto& client) {
    trainer.client = client;
    ++joined_;
    Heartbeat(trainer);
  });
}

void SteadyTrainers::Heartbeat(Member& trainer) {
  if (!trainer.client.has_value()) return;
  if (leaving_) {
    trainer.peer.Tell(methods::kReleaseIterationClient, *trainer.client, [this] { --joined_; });
    trainer.client.reset();
    return;
  }
  trainer.peer.Tell(
      methods::kClientHeartbeat, HeartbeatOf(*trainer.client),
      [this, &trainer, sent_at = trainer.peer.BeforeHeartbeat(group_.trainer_heartbeats)] {
        trainer.peer.AfterHeartbeat(group_.trainer_heartbeats, sent_at,
                                    [this, &trainer] { Heartbeat(trainer); });
      });
}

}  // namespace feedline
