#include "services/dispatcher/handlers/iteration_starter.h"

#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline {

void IterationStarter::Start(const Request& request, StartCall call) {
  FL_DCHECK(control_.loop().IsCurrent());
  std::vector<Caller>& calls = waiting_[KeyOf(request)];
  if (calls.size() >= limits::kParkedCalls || waiting_.size() > limits::kIterations) {
    std::move(call).Fail(limits::Busy(limits::kParkedCalls, "calls waiting for an epoch to start"));
    if (calls.empty()) waiting_.erase(KeyOf(request));
    return;
  }
  calls.push_back({std::move(call), request.trainer()});
  if (calls.size() > 1) return;
  if (const RegisteredDataset* dataset = control_.state->DatasetToSplit(request)) {
    builder_.Build(*dataset, [this, request](auto sources) { Begin(request, std::move(sources)); });
  } else {
    Begin(request, SplitSources());
  }
}

void IterationStarter::Begin(const Request& request, absl::StatusOr<SplitSources> sources) {
  if (!sources.ok()) {
    FailAll(request, sources.status());
    return;
  }
  absl::StatusOr<DispatcherState::Opening> opening =
      control_.state->Pin(request, std::ssize(*sources));
  if (!opening.ok()) {
    FailAll(request, opening.status());
    control_.pool.Run([doomed = std::move(sources)] {});
    return;
  }
  if (!sources->empty()) splits_.Open(opening->iteration_id, *std::move(sources));
  control_.journal.WhenDurable(
      [this, request, opening = *std::move(opening)](const absl::Status& durable) mutable {
        // The answers will fail too, and workers get the tasks by heartbeat once they are durable.
        if (!durable.ok()) opening.new_tasks.clear();
        pusher_.Push(std::move(opening.new_tasks),
                     [this, request, id = opening.iteration_id] { AnswerAll(request, id); });
      });
}

void IterationStarter::AnswerAll(const Request& request, int64_t iteration_id) {
  DispatcherState& state = *control_.state;
  for (auto& [call, trainer] : std::exchange(waiting_[KeyOf(request)], {})) {
    const absl::StatusOr<wire::IterationClientId> client =
        state.AddClient(iteration_id, control_.Now(), trainer);
    // A client that never learns its id would never release it.
    control_.Reply(std::move(call), client,
                   [this, id = client.value_or(wire::IterationClientId()).iteration_client_id()] {
                     control_.state->WithdrawClient(id, control_.Now());
                   });
  }
  waiting_.erase(KeyOf(request));
  state.Unpin(iteration_id, control_.Now());
}

void IterationStarter::FailAll(const Request& request, const absl::Status& error) {
  for (Caller& caller : waiting_[KeyOf(request)]) control_.Reply(std::move(caller.call), error);
  waiting_.erase(KeyOf(request));
}

}  // namespace feedline
