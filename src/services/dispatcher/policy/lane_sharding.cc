#include "services/dispatcher/policy/lane_sharding.h"

#include <algorithm>
#include <bit>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/common/text.h"
#include "units/reading.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

// It divides evenly among one to four workers, and six.
constexpr int64_t kOrderedLanes = 12;
// Each lane repeats the work of a source that cannot be divided.
constexpr int64_t kOrderedLanesAtABottleneck = 3;
// Each lane holds the graph's constants, and one worker may have to run all lanes.
constexpr size_t kGraphBytesOfOrderedLanes = size_t{256} << 20U;
// Once there are more changes than the first limit, a change is forgotten when all ranks have
// passed the next one. At the second limit, which is reached only if a rank stays away, the number
// of lanes stops changing.
constexpr int kKeptLaneChanges = 64;
constexpr int kMostLaneChanges = 1000;

}  // namespace

LaneSharding::LaneSharding(EpochView& epoch, const WorkerTable& workers, StateContext& context)
    : EpochPolicy(epoch, workers, context),
      finished_ranks_(UnpackGaps(epoch.record.finished_rank_gaps()).value_or(OffsetSet())) {}

absl::Status LaneSharding::failure() const {
  if (epoch_.finished() || !epoch_.tasks.empty() || !workers_.HasStock() || workers_.HasFeedline())
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      "All workers are TensorFlow's, which cannot serve ranks or keep an order. Start a Feedline "
      "worker.");
}

TaskFate LaneSharding::OnTaskInterrupted(const TaskView& task, Interruption cause,
                                         absl::Time /*now*/) {
  if (cause == Interruption::kReplaced) return TaskFate::kKeep;
  if (cause == Interruption::kPresumedDead || cause == Interruption::kRestarted)
    WarnOfInterruption(task, cause, ", so its lanes of ", epoch_.Name(), " are run elsewhere");
  return TaskFate::kErase;
}

absl::Status LaneSharding::CheckReport(int64_t client_id, const wire::RankReport& report) const {
  if (report.rank() < 0 || report.rank() >= ranks() || !IsCount(report.wanted_horizon()) ||
      !IsCount(report.padded()) || !IsCount(report.dropped())) {
    return absl::InvalidArgumentError(absl::StrCat("The reader is rank ", report.rank(),
                                                   ", but world_size is ", ranks(),
                                                   ". Give ranks from 0, below their number."));
  }
  const Rank* known = FindOrNull(ranks_, report.rank());
  if (known != nullptr && known->client_id > client_id) {
    return absl::FailedPreconditionError(absl::StrCat("Another reader has begun ", epoch_.Name(),
                                                      " as rank ", report.rank(),
                                                      ". Give each reader a rank of its own."));
  }
  const auto& changes = epoch_.record.schedule().changes();
  // A rank may take back its last step or two, and still knows their lanes.
  if (report.step() > 0 || changes.empty() || changes[0].step() == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("Rank ", report.rank(), " begins ", epoch_.Name(),
                   " long after the others. Resume all ranks from one state."));
}

absl::StatusOr<bool> LaneSharding::OnRankReport(int64_t client_id, const wire::RankReport& report,
                                                absl::Time now) {
  FL_RETURN_IF_ERROR(CheckReport(client_id, report));
  Rank& rank = ranks_[report.rank()];
  const bool takes_over = rank.client_id != 0 && rank.client_id != client_id;
  rank = {client_id, report.step()};
  Count(report);
  if (report.finished() && !finished_ranks_.ContainsAll(report.rank(), report.rank() + 1)) {
    finished_ranks_.Insert(report.rank(), report.rank() + 1);
    epoch_.record.clear_finished_rank_gaps();
    PackGaps(finished_ranks_, *epoch_.record.mutable_finished_rank_gaps());
    epoch_.Save(context_.changes);
  }
  const bool lanes_move = ReviewSlowTasks(report.slow_task(), now);
  if (report.wanted_horizon() > epoch_.record.schedule().horizon() && !epoch_.tasks.empty())
    ExtendHorizon(report.wanted_horizon());
  return takes_over || lanes_move;
}

// Every rank counts for the whole epoch.
void LaneSharding::Count(const wire::RankReport& report) {
  const int64_t padded = std::max<int64_t>(report.padded() - counts_.padded(), 0);
  const int64_t dropped = std::max<int64_t>(report.dropped() - counts_.dropped(), 0);
  for (wire::UnitCounts* counts : {&counts_, &context_.units}) {
    if (IsCount(counts->padded())) counts->set_padded(counts->padded() + padded);
    if (IsCount(counts->dropped())) counts->set_dropped(counts->dropped() + dropped);
  }
}

bool LaneSharding::ReviewSlowTasks(int64_t slow_task, absl::Time now) {
  const bool some_return =
      std::erase_if(resting_, [now](const auto& entry) { return entry.second <= now; }) > 0;
  if (usable_tasks() < 2 || slow_task == 0 || std::ranges::count(epoch_.tasks, slow_task) == 0 ||
      !resting_.try_emplace(slow_task, now + kSlowTaskRest).second)
    return some_return;
  for (const auto& [address, worker] : workers_.all()) {
    if (!worker.tasks.contains(slow_task)) continue;
    context_.WarnAbout(address, "Worker ", address, " holds up ", epoch_.Name(),
                       ", so others run its lanes for ", absl::FormatDuration(kSlowTaskRest));
  }
  return true;
}

// No rank has begun the step at the old horizon, so the lanes can change there.
void LaneSharding::ExtendHorizon(int64_t horizon) {
  wire::LaneSchedule& schedule = *epoch_.record.mutable_schedule();
  ForgetOldChanges();
  const int64_t lanes = ChooseLanes();
  if (schedule.changes().empty() || (schedule.changes().rbegin()->lanes() != lanes &&
                                     schedule.changes_size() < kMostLaneChanges)) {
    wire::LaneSchedule::Change& change = *schedule.add_changes();
    change.set_step(schedule.horizon());
    change.set_lanes(lanes);
  }
  const wire::UnitTerms& terms = epoch_.record.units();
  schedule.set_horizon(terms.reading().ordered() || terms.plan().one_worker() ? INT64_MAX
                                                                              : horizon);
  epoch_.Save(context_.changes);
}

int64_t LaneSharding::ChooseLanes() const {
  const wire::UnitTerms& terms = epoch_.record.units();
  if (terms.plan().one_worker()) return 1;
  if (!terms.reading().ordered()) return std::clamp<int64_t>(usable_tasks(), 1, kMostLanes);
  if (terms.reading().lanes() > 0) return terms.reading().lanes();
  // In whole powers of two, since a graph's names differ a little from one process to the next.
  const size_t graph_bytes = std::bit_ceil(epoch_.job->dataset->graph->size());
  return std::clamp<int64_t>(
      static_cast<int64_t>(kGraphBytesOfOrderedLanes / graph_bytes), 1,
      terms.plan().bottleneck().empty() ? kOrderedLanes : kOrderedLanesAtABottleneck);
}

void LaneSharding::ForgetOldChanges() {
  auto& changes = *epoch_.record.mutable_schedule()->mutable_changes();
  if (changes.size() <= kKeptLaneChanges || std::ssize(ranks_) < ranks()) return;
  int64_t hindmost = INT64_MAX;
  for (const auto& [number, rank] : ranks_) hindmost = std::min(hindmost, rank.step);
  while (changes.size() > kKeptLaneChanges && changes[1].step() < hindmost)
    changes.erase(changes.begin());
}

void LaneSharding::DescribeJob(Survey::Job& job) const {
  *job.status.mutable_units() = counts_;
  job.status.set_bottleneck(
      Printable(epoch_.record.units().plan().bottleneck(), limits::kBottleneckBytes));
  const auto& changes = epoch_.record.schedule().changes();
  if (!changes.empty()) job.status.set_lanes(changes.rbegin()->lanes());
}

void LaneSharding::DescribeToClient(int64_t /*client_id*/,
                                    wire::ClientHeartbeatResponse& response) const {
  wire::LaneSchedule& schedule = *response.mutable_schedule() = epoch_.record.schedule();
  for (const auto& [task_id, until] : resting_) schedule.add_slow_tasks(task_id);
}

}  // namespace feedline
