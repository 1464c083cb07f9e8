#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "absl/log/globals.h"
#include "client/links/lane_link.h"
#include "simulation/lanes/step_audit.h"
#include "simulation/lanes/undisturbed_run.h"
#include "simulation/units/simulated_workers.h"

namespace feedline::simulation {

// One epoch in lanes, under a storm of faults and then in calm. The dispatcher's state, the
// workers' lane servers, supplies and record streams, and the ranks' readers are real. The ranks
// must take equal steps of the local records, and if the epoch is ordered, the same as without
// faults.
class LaneHistory {
 public:
  explicit LaneHistory(uint64_t seed, bool verbose = false) : world_(seed) {
    world_.verbose = verbose;
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  }

  ~LaneHistory() {
    network_.BreakAll();
    if (training_ != nullptr) training_->Stop();
    workers_.KillAll();
    loop_.Pass(absl::Milliseconds(10));
    absl::SetMinLogLevel(log_level_);
  }

  // Returns the first broken promise, or nothing.
  std::string Run() {
    const wire::Reading reading = ReadingFor(options_);
    world_.Note(absl::StrCat(dataset_.Describe(), "; ", reading.ShortDebugString()));
    const Steps undisturbed =
        reading.ordered() ? UndisturbedRun::StepsOf(scene_, reading, most_steps_) : Steps();
    workers_.Revive(slots_);
    const int64_t job_id = MakeJob();
    loop_.Pass(absl::Milliseconds(50));
    training_ = std::make_unique<SimulatedTraining>(scene_, options_, job_id, most_steps_);
    world_.storm = true;
    world_.KeepStriking(world_.OneIn(2) ? 200 : 1000, [this](absl::Time until) { Strike(until); });
    RunUntil([this, end = world_.now() + world_.UpTo(4000)] { return world_.now() >= end; });
    world_.storm = false;
    world_.Every(absl::Seconds(1), [this] {
      workers_.Revive(1);
      return true;
    });
    world_.Expect(RunUntil([this] { return training_->finished(); }), "the epoch never ended");
    if (world_.violation.empty()) CheckSteps(undisturbed);
    return world_.violation;
  }

  const std::string& Trace() const { return world_.log; }
  // Whether so many workers died at one element that the epoch was given up.
  bool struck_out() const { return struck_out_; }
  bool has_resumed() const { return training_->has_resumed(); }
  bool was_compared() const { return was_compared_; }

 private:
  static constexpr int kMostRanks = 4;

  int64_t ChooseRanks(bool ordered) {
    return ordered ? 1 + world_.Below(kMostRanks) : 2 + world_.Below(kMostRanks - 1);
  }

  ReadOptions ChooseOptions() {
    ReadOptions options{.ordered = !world_.OneIn(3)};
    options.world_size = ChooseRanks(options.ordered);
    options.lanes = options.ordered ? 1 + world_.Below(5) : 0;
    options.remainder =
        world_.OneIn(2) ? Remainder::kSpread : static_cast<Remainder>(world_.Below(4));
    // The trainers here could not tell which steps they had missed.
    const UnitPlan& plan = dataset_.plan();
    if (options.remainder == Remainder::kKeep && plan.laps != 1 && !plan.batches_span_laps)
      options.remainder = Remainder::kSpread;
    return options;
  }

  int64_t MakeJob() {
    int64_t job_id = 0;
    dispatcher_.Handle([&](DispatcherState& state) {
      DatasetRegistry::Offer offer{.id = "data", .graph = std::make_shared<std::string>("graph")};
      offer.metadata.set_cardinality(kUnknownSize);
      dispatcher_.disk().merge(Must(state.datasets().Check(offer, world_.now())));
      Must(state.datasets().Register(offer, world_.now()));
      wire::GetOrCreateJobRequest job;
      job.set_dataset_id("data");
      job.set_job_name("ranks");
      job.mutable_processing_mode_def()->set_sharding_policy(wire::ProcessingModeDef::DYNAMIC);
      job_id = Must(state.GetOrCreateJob(job, world_.now())).job_id();
    });
    return job_id;
  }

  // It also ends early at a broken promise.
  bool RunUntil(const std::function<bool()>& done) {
    return loop_.RunUntil([&] { return !world_.violation.empty() || done(); }, absl::Minutes(30));
  }

  void Strike(absl::Time until) {
    if (const int kind = world_.Below(12); kind == 0) {
      world_.Note("the dispatcher crashes");
      dispatcher_.Crash(world_.UpTo(2000));
    } else if (kind < 7) {
      workers_.Strike(world_.Below(slots_), until);
    } else if (kind < 10) {
      StrikeRank(world_.Below(static_cast<int>(training_->ranks())), until);
    } else if (training_->failure().ok()) {
      training_->KillAndResume(world_.OneIn(3) ? ChooseRanks(options_.ordered)
                                               : training_->ranks());
    }
  }

  void StrikeRank(int rank, absl::Time until) {
    Host& host = training_->HostOf(rank);
    const int kind = world_.Below(5);
    constexpr std::string_view kFaults[] = {"loses some connections", "loses its workers",
                                            "loses the dispatcher", "freezes", "pauses"};
    world_.Note(
        absl::StrCat("rank ", rank, " ", kFaults[kind], " (", absl::ToUnixMillis(until), " ms)"));
    if (kind == 1) host.no_streams_until = std::max(host.no_streams_until, until);
    if (kind <= 1) network_.Break(host, /*odds=*/2 - kind);
    if (kind == 2 || kind == 3)
      host.no_dispatcher_until = std::max(host.no_dispatcher_until, until);
    if (kind == 3) network_.Stall(host, until);
    if (kind >= 3) training_->Pause(rank, until);
  }

  void CheckSteps(const Steps& undisturbed) {
    StepAudit audit(world_, dataset_, options_.remainder,
                    training_->has_resized() ? kMostRanks : training_->ranks());
    const absl::Status& failure = training_->failure();
    if (!failure.ok()) {
      struck_out_ = absl::StrContains(failure.message(), "workers in a row died") &&
                    workers_.restarts() + dispatcher_.presumed_dead >= LaneLink::kMostStrikes;
      const bool drops_all = audit.drops_steps() &&
                             absl::StrContains(failure.message(), "every pass would be dropped");
      world_.Expect(struck_out_ || drops_all, "the epoch failed: " + failure.ToString());
      return;
    }
    const Steps& steps = training_->steps();
    world_.Expect(dataset_.ends() || steps.size() == most_steps_, "endless data ended");
    audit.Check(*training_, dataset_.ends());
    was_compared_ =
        options_.ordered && (!training_->has_resized() || options_.remainder == Remainder::kKeep);
    if (was_compared_)
      world_.Expect(HaveOneOrder(steps, undisturbed),
                    "the order differs from an undisturbed run's");
  }

  // Other numbers of ranks cut the same order into other steps.
  bool HaveOneOrder(const Steps& steps, const Steps& undisturbed) const {
    if (!training_->has_resized()) return steps == undisturbed;
    const auto [got, expected] = std::pair(std::views::join(steps), std::views::join(undisturbed));
    const auto [got_rest, expected_rest] = std::ranges::mismatch(got, expected);
    const int ended = int{got_rest == got.end()} + int{expected_rest == expected.end()};
    return ended >= (dataset_.ends() ? 2 : 1);
  }

  // Members that hold the loop's timers come after it, so that they are destroyed first.
  const absl::LogSeverityAtLeast log_level_ = absl::MinLogLevel();
  World world_;
  SimulatedLoop loop_{world_};
  const int slots_ = 1 + world_.Below(4);
  const ModelDataset dataset_{world_, /*static_shards=*/0, /*for_lanes=*/true};
  const size_t most_steps_ = dataset_.ends() ? INT32_MAX : 30;
  const ReadOptions options_ = ChooseOptions();
  ModelDispatcher dispatcher_{world_, {.worker_timeout = absl::Seconds(1)}, /*splits=*/0};
  SimulatedNetwork network_{world_, dispatcher_};
  const LaneScene scene_{world_, loop_, dispatcher_, network_, dataset_};
  SimulatedWorkers<SimulatedLaneTask> workers_{scene_, slots_, /*keep_addresses=*/false};
  std::unique_ptr<SimulatedTraining> training_;
  bool struck_out_ = false;
  bool was_compared_ = false;
};

}  // namespace feedline::simulation
