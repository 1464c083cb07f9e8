#include "services/dispatcher/handlers/removal_barrier.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"

namespace feedline {

void RemovalBarrier::Arrive(const wire::MaybeRemoveTaskRequest& request, RemovalCall call) {
  FL_DCHECK(control_.loop().IsCurrent());
  const int64_t task_id = request.task_id();
  const int64_t consumer = request.consumer_index();
  const EpochTable::Task* task = control_.state->epochs().FindTask(task_id);
  if (task == nullptr) {
    Answer(std::move(call), true);
    return;
  }
  const int64_t consumers = task->epoch->job->spec.num_consumers();
  if (!task->epoch->job->coordinated() || consumer < 0 || consumer >= consumers) {
    std::move(call).Fail(absl::FailedPreconditionError(absl::StrCat(
        "MaybeRemoveTask is for the consumers of a round-robin task, but task ", task_id, " has ",
        consumers, " consumers and the call came from consumer_index ", consumer, ".")));
    return;
  }

  const absl::StatusOr<bool> harmless = CountLastVote(request, *task);
  if (!harmless.ok() || *harmless) {
    if (harmless.ok()) control_.state->RemoveTask(task_id, control_.Now());
    // After an error, the others hear of it when they vote again.
    if (open_votes_.contains(task_id)) ReleaseAll(task_id, harmless.ok());
    harmless.ok() ? Answer(std::move(call), true) : std::move(call).Fail(harmless.status());
    return;
  }

  OpenVote& vote = open_votes_.try_emplace(task_id, request.round()).first->second;
  if (vote.round != request.round()) {
    // Somebody got an answer from the worker in the earlier round, so the others need theirs.
    ReleaseAll(task_id, false);
    Answer(std::move(call), false);
    return;
  }
  vote.by_consumer.insert_or_assign(
      consumer,
      Waiter{std::move(call), control_.loop().StartTimer(kPatience, [this, task_id, consumer] {
               GiveUp(task_id, consumer);
             })});
  if (std::ssize(vote.by_consumer) < consumers) return;
  control_.state->RemoveTask(task_id, control_.Now());
  ReleaseAll(task_id, true);
}

absl::StatusOr<bool> RemovalBarrier::CountLastVote(const wire::MaybeRemoveTaskRequest& request,
                                                   const EpochTable::Task& task) {
  const EpochTable& epochs = control_.state->epochs();
  const Job& job = *task.epoch->job;
  if (!task.worker->absent()) {
    last_votes_.erase(task.id);
    return false;
  }
  if (!last_votes_.contains(task.id)) {
    absl::erase_if(last_votes_,
                   [&](auto& entry) { return epochs.FindTask(entry.first) == nullptr; });
  }
  LastVotes& votes = last_votes_.try_emplace(task.id, control_.Now()).first->second;
  FL_RETURN_IF_ERROR(votes.failure);
  votes.by_consumer[request.consumer_index()] = {request.round(), request.skipped_previous_round()};

  if (std::ssize(votes.by_consumer) == job.spec.num_consumers()) {
    int64_t lowest = request.round();
    for (const auto& [consumer, vote] : votes.by_consumer) lowest = std::min(lowest, vote.first);
    // One that is a round ahead by a skip has had no more elements than the others.
    const bool in_step = std::ranges::all_of(votes.by_consumer, [lowest](const auto& entry) {
      const auto [round, skipped] = entry.second;
      return round == lowest || (skipped && round - 1 == lowest);
    });
    if (in_step) return true;
  } else if (control_.Now() - votes.since < kLongestDisagreement) {
    return false;
  }
  votes.failure = absl::DataLossError(absl::StrCat(
      "Worker ", task.worker->address(), " died when only some consumers of the job ",
      QuoteName(job.user_name()),
      " had their share of its last round, so they cannot stay in step. Have every consumer "
      "begin a new epoch, with a new iterator. A worker that is stopped with SIGTERM serves whole "
      "rounds."));
  return votes.failure;
}

void RemovalBarrier::Answer(RemovalCall call, bool removed) {
  wire::MaybeRemoveTaskResponse response;
  response.set_removed(removed);
  control_.Reply(std::move(call), response);
}

void RemovalBarrier::ReleaseAll(int64_t task_id, bool removed) {
  const auto released = open_votes_.extract(task_id);
  for (auto& [consumer, waiter] : released.mapped().by_consumer)
    Answer(std::move(waiter.call), removed);
}

void RemovalBarrier::GiveUp(int64_t task_id, int64_t consumer) {
  auto& waiters = open_votes_.at(task_id).by_consumer;
  Answer(std::move(waiters.extract(consumer).mapped().call), false);
  if (waiters.empty()) open_votes_.erase(task_id);
}

}  // namespace feedline
