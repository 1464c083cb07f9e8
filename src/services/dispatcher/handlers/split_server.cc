#include "services/dispatcher/handlers/split_server.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "services/dispatcher/effects/split_fetch.h"
#include "services/dispatcher/splits/epoch_splits.h"

namespace feedline {

void SplitServer::Open(int64_t epoch_id, SplitSources sources) {
  Sources shared(std::make_move_iterator(sources.begin()), std::make_move_iterator(sources.end()));
  if (control_.state->SplitsOf(epoch_id) == nullptr || open_.contains(epoch_id)) {
    Dispose(std::move(shared));
  } else {
    open_[epoch_id] = std::move(shared);
  }
}

void SplitServer::GetSplit(const wire::GetSplitRequest& request,
                           Call<wire::GetSplitResponse> call) {
  const SplitRequestHandle handle{requests_taken_++, call.cancellation()};
  parked_.emplace(handle.id, Parked{request, std::move(call)});
  control_.state->GetSplit(request, handle, control_.Now());
}

void SplitServer::Answer(Effects::SplitAnswer answer) {
  const auto parked = parked_.extract(answer.request_id);
  if (parked.empty()) return;
  auto& [request, call] = parked.mapped();
  Callback undo;
  // Feedline's workers get a split again by asking again.
  if (request.task_id() == EpochSplits::kStockTasks && answer.result.ok() &&
      !answer.result->end_of_splits()) {
    undo = [this, asked = request, split = answer.result->split()] {
      if (SplitService* splits = control_.state->SplitsOf(asked.iteration_id()))
        splits->TakeBack(asked.split_provider_index(), split, control_.Now());
    };
  }
  control_.Reply(std::move(call), std::move(answer.result), std::move(undo));
}

void SplitServer::Fetch(Effects::SplitFetch fetch) {
  const int64_t id = fetch.epoch_id;
  if (control_.state->SplitsOf(id) == nullptr) return;
  const DatasetUse& dataset = control_.state->epochs().all().at(id).job->dataset;
  const auto open = open_.find(id);
  if (open == open_.end()) {
    std::vector<Effects::SplitFetch>& waiting = waiting_for_rebuild_[id];
    waiting.push_back(std::move(fetch));
    if (waiting.size() == 1)
      builder_.Build(*dataset, {}, [this, id](auto built) { OnRebuilt(id, std::move(built)); });
    return;
  }
  if (fetch.source >= std::ssize(open->second)) {
    FailFetch(fetch, absl::FailedPreconditionError(
                         absl::StrCat("Dataset ", dataset->id(), " has only ", open->second.size(),
                                      " sources since the dispatcher restarted. Its input has "
                                      "changed, so start the epoch again.")));
    return;
  }
  control_.pool.RunInGroup(
      dataset->id(),
      [this, id, index = fetch.source, loops = control_.loops, source = open->second[fetch.source],
       job = std::make_shared<SplitFetch>(std::move(fetch.order))] {
        job->Run(*source, [&] {
          loops->control().Post([this, id, index, job] {
            SplitDealer::Fetched part = job->TakePart();
            if (auto* splits = control_.state->SplitsOf(id))
              splits->OnFetched(index, std::move(part), control_.Now());
            control_.apply_effects();
          });
        });
      });
}

void SplitServer::Close(int64_t epoch_id) {
  if (const auto closed = open_.extract(epoch_id)) Dispose(std::move(closed.mapped()));
}

void SplitServer::CloseAll() {
  parked_.clear();
  for (auto& [id, sources] : std::exchange(open_, {})) Dispose(std::move(sources));
}

void SplitServer::OnRebuilt(int64_t epoch_id, absl::StatusOr<SourceBuilder::Built> result) {
  const absl::Status built = result.status();
  if (built.ok()) Open(epoch_id, std::move(result->sources));
  const auto waiting = waiting_for_rebuild_.extract(epoch_id);
  for (Effects::SplitFetch& fetch : waiting.mapped()) {
    if (built.ok()) {
      Fetch(std::move(fetch));
    } else {
      FailFetch(fetch, built);
    }
  }
}

void SplitServer::FailFetch(const Effects::SplitFetch& fetch, const absl::Status& error) {
  using Then = SplitDealer::Fetched::Then;
  if (SplitService* splits = control_.state->SplitsOf(fetch.epoch_id))
    splits->OnFetched(fetch.source, {.then = Then::kCouldNotReposition, .error = error},
                      control_.Now());
}

// Cancelling may block, and so may their destructors.
void SplitServer::Dispose(Sources sources) {
  control_.pool.Run([doomed = std::move(sources)] {
    for (const std::shared_ptr<SplitSource>& source : doomed) source->Cancel();
  });
}

}  // namespace feedline
