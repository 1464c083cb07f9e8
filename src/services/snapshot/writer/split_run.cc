#include "services/snapshot/writer/split_run.h"

#include "engine/errors.h"
#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline::snapshot {

absl::StatusOr<bool> SplitRun::Start(PipelineSpec spec, std::optional<Checkpoint> checkpoint) {
  const wire::SnapshotTaskDef& task = options_.task;
  if (task.num_sources() < 0 || task.num_sources() > limits::kSplitSources)
    return absl::InvalidArgumentError(
        absl::StrCat("The task has ", task.num_sources(), " sources."));
  if (checkpoint.has_value() && checkpoint->empty()) return false;

  StreamSplits::Options splits{options_.files, options_.dispatcher};
  splits.identity.set_base_path(task.base_path());
  splits.identity.set_stream_index(task.stream_index());
  splits.identity.set_worker_address(task.owner());
  for (int64_t index = 0; index < task.num_sources(); ++index) {
    splits.identity.set_source_index(index);
    auto source = std::make_unique<StreamSplits>(splits);
    sources_.push_back(source.get());
    spec.split_sources.push_back(std::move(source));
  }
  FL_ASSIGN_OR_RETURN(pipeline_, options_.engine->Build(std::move(spec)));
  on_cancel_.emplace(options_.cancel, [this] { Interrupt(); });
  if (checkpoint.has_value()) {
    FL_RETURN_IF_ERROR(
        Explained(pipeline_->Restore(*checkpoint),
                  absl::StrCat("Cannot restore the checkpoint in ",
                               Layout{task.base_path()}.Checkpoints(task.stream_index()))));
  }
  return true;
}

absl::StatusOr<std::optional<Element>> SplitRun::Next() {
  absl::StatusOr<std::optional<Element>> next = pipeline_->Next();
  if (!next.ok()) FL_RETURN_IF_ERROR(CheckSources());
  return next;
}

absl::Status SplitRun::BeforeCommit() {
  FL_RETURN_IF_ERROR(CheckSources());
  wire::SyncSnapshotSplitsRequest request;
  request.set_base_path(options_.task.base_path());
  request.set_stream_index(options_.task.stream_index());
  request.set_owner(options_.task.owner());
  for (const StreamSplits* source : sources_)
    request.add_taken(source->place().value_or(SplitPlace()).next_split);
  return options_.dispatcher->Sync(request, options_.cancel);
}

absl::Status SplitRun::CheckSources() const {
  for (const StreamSplits* source : sources_) FL_RETURN_IF_ERROR(source->health());
  return absl::OkStatus();
}

void SplitRun::Interrupt() {
  if (pipeline_ == nullptr) return;
  for (StreamSplits* source : sources_) source->Cancel();
  pipeline_->Cancel();
}

}  // namespace feedline::snapshot
