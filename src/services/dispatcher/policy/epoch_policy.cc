#include "services/dispatcher/policy/epoch_policy.h"

#include "services/dispatcher/policy/coordinated_reads.h"
#include "services/dispatcher/policy/lane_sharding.h"
#include "services/dispatcher/policy/no_sharding.h"
#include "services/dispatcher/policy/split_sharding.h"
#include "services/dispatcher/policy/static_sharding.h"
#include "services/dispatcher/policy/unit_sharding.h"
#include "units/reading.h"

namespace feedline {
namespace {

template <typename Sharding>
std::unique_ptr<EpochPolicy> MakePlain(EpochView& epoch, const WorkerTable& workers,
                                       StateContext& context) {
  return std::make_unique<Sharding>(epoch, workers, context);
}

template <typename Sharding>
std::unique_ptr<EpochPolicy> MakePolicy(EpochView& epoch, const WorkerTable& workers,
                                        StateContext& context) {
  if (!epoch.job->coordinated()) return MakePlain<Sharding>(epoch, workers, context);
  return std::make_unique<CoordinatedReads<Sharding>>(epoch, workers, context);
}

template <typename Sharding>
constexpr EpochKind kKind = {Sharding::CheckWorkers, MakePolicy<Sharding>};

}  // namespace

EpochKind EpochKind::Of(const Job& job, const stored::Epoch& epoch) {
  if (UsesLanes(epoch.units().reading()))
    return {LaneSharding::CheckWorkers, MakePlain<LaneSharding>};
  if (epoch.units().has_plan()) return kKind<UnitSharding>;
  if (job.sharding() == wire::ProcessingModeDef::OFF) return kKind<NoSharding>;
  if (job.sharding() == wire::ProcessingModeDef::DYNAMIC) return kKind<SplitSharding>;
  return kKind<StaticSharding>;
}

std::string EpochPolicy::Explain(const TaskView& task, Interruption cause) {
  std::string_view what = "is gone";
  if (cause == Interruption::kPresumedDead) what = "is presumed dead";
  if (cause == Interruption::kRestarted) what = "has restarted";
  if (cause == Interruption::kMissing) what = "may have restarted";
  if (cause == Interruption::kResigned) what = "has lost touch with a reader";
  if (cause == Interruption::kVotedOut) what = "was left behind by its consumers";
  if (cause == Interruption::kFlushed || cause == Interruption::kAbandoned)
    what = "stopped before it had served all that it held";
  return absl::StrCat("Worker ", task.worker->address(), " ", what);
}

}  // namespace feedline
