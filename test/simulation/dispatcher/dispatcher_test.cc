// One epoch without units for each seed, under a storm of faults and then in calm.
// FEEDLINE_SEEDS=FIRST-LAST runs others.

#include <deque>
#include <string>
#include <vector>

#include "feedline/dataset.h"
#include "simulation/dispatcher/model_trainer.h"
#include "simulation/seeds.h"

namespace feedline::simulation {
namespace {

using Sharding = wire::ProcessingModeDef;

class History {
 public:
  explicit History(uint64_t seed, bool replies_before_commit = false) : world_(seed) {
    dispatcher_.replies_before_commit = replies_before_commit;
    dispatcher_.probe = [this](const std::string& address) {
      return workers_.contains(address) && workers_[address]->responsive();
    };
    dispatcher_.push = [this](const wire::TaskDef& task) {
      world_.Send([this, task] { workers_.at(task.worker_address())->Add(task); });
    };
  }

  // Returns the first broken promise, or nothing.
  std::string Run() {
    for (int slot = 0; slot < slots_; ++slot) StartWorker(slot, /*same_address=*/false);
    Pass(absl::Seconds(1));
    BeginEpoch();
    Pass(absl::Seconds(1));
    world_.storm = true;
    world_.Every(absl::Milliseconds(300 + world_.Below(3000)),
                 [this] { return world_.storm && Strike(); });
    Pass(absl::Seconds(5 + world_.Below(35)));
    world_.storm = false;
    world_.Every(absl::Seconds(5), [this] {
      for (int slot = 0; slot < slots_; ++slot) {
        const bool needed = slot == 0 || sharding_ == Sharding::DATA;
        if (needed && !WorkerIn(slot).alive) StartWorker(slot, /*same_address=*/true);
      }
      return true;
    });
    coordinated_ ? CheckRounds() : CheckEpoch();
    return world_.violation;
  }

  // The dispatcher's log, and then its disk.
  std::string Trace() {
    std::string trace = world_.log;
    for (const auto& [key, value] : dispatcher_.disk()) {
      stored::Record record;
      if (record.ParseFromString(*value) && !record.has_split_taker())
        absl::StrAppend(&trace, record.ShortDebugString(), "\n");
    }
    return trace;
  }

 private:
  DispatcherState::Options Options() const {
    DispatcherState::Options options{.worker_timeout = absl::Seconds(1),
                                     .allow_differing_replay = lenient_};
    if (sharding_ != Sharding::DATA) return options;
    for (int slot = 0; slot < slots_; ++slot)
      options.worker_addresses.push_back(absl::StrCat("host", slot));
    return options;
  }

  void Pass(absl::Duration time) {
    world_.RunUntil([] { return false; }, time);
  }
  ModelWorker& WorkerIn(int slot) { return *workers_.at(addresses_[slot]); }

  void StartWorker(int slot, bool same_address) {
    if (!same_address) addresses_[slot] = absl::StrCat("host", slot, ":", workers_.size());
    auto& worker = workers_[addresses_[slot]];
    // A stock worker's restart shows in nothing but its heartbeat's list of tasks, so it keeps its
    // kind.
    const bool is_feedline =
        worker != nullptr ? worker->is_feedline() : !(mixed_ && world_.OneIn(2));
    worker = std::make_shared<ModelWorker>(world_, dispatcher_, pipeline_, addresses_[slot],
                                           is_feedline);
    worker->Start(same_address);
  }

  void BeginEpoch() {
    dispatcher_.Handle([this](DispatcherState& state) {
      const std::string graph = CustomDataset{.repeats = pipeline_.passes > 1}.ToGraph();
      DatasetRegistry::Offer offer{.id = "data",
                                   .graph = std::make_shared<std::string>(graph),
                                   .traits = TraitsOfGraph(graph)};
      offer.metadata.set_cardinality(world_.OneIn(4) ? -2 : pipeline_.size * pipeline_.passes);
      dispatcher_.disk().merge(Must(state.datasets().Check(offer, world_.now())));
      Must(state.datasets().Register(offer, world_.now()));
      const int readers = 1 + world_.Below(3);
      wire::GetOrCreateJobRequest job;
      job.set_dataset_id("data");
      job.mutable_processing_mode_def()->set_sharding_policy(sharding_);
      if (coordinated_) job.set_num_consumers(readers);
      wire::GetOrCreateIterationRequest epoch;
      epoch.set_job_id(Must(state.GetOrCreateJob(job, world_.now())).job_id());
      const auto pinned = Must(state.Pin(epoch, {sharding_ == Sharding::DYNAMIC ? 1 : 0}));
      epoch_id_ = pinned.epoch_id;
      for (int i = 0; i < readers; ++i)
        trainers_.emplace_back(world_, dispatcher_,
                               Must(state.AddClient(epoch_id_, world_.now())).iteration_client_id(),
                               coordinated_);
      state.Unpin(epoch_id_, world_.now());
    });
    world_.After(absl::Seconds(1), [this] {
      for (ModelTrainer& trainer : trainers_) Train(trainer);
    });
  }

  void Train(ModelTrainer& trainer) {
    world_.Every(absl::Milliseconds(500 + world_.Below(500)), [&trainer] {
      if (!trainer.finished()) trainer.Beat();
      return !trainer.finished();
    });
    world_.Every(absl::Milliseconds(100 + world_.Below(400)), [this, &trainer] {
      trainer.Step([this](const wire::TaskInfo& task) {
        const int64_t element = workers_.at(task.worker_address())->Read(task.task_id());
        if (element >= 0) ++deliveries_.at(element);
        return element;
      });
      return !trainer.finished();
    });
  }

  bool Strike() {
    const int slot = world_.Below(slots_);
    ModelWorker& worker = WorkerIn(slot);
    if (!worker.alive) {
      StartWorker(slot, /*same_address=*/world_.OneIn(2));
      if (coordinated_) RemoveUnreadableTasks();
    } else if (world_.OneIn(4)) {
      dispatcher_.Crash(absl::Seconds(world_.Below(8)));
    } else if (gentle_ || world_.OneIn(3)) {
      worker.Drain();
    } else if (world_.OneIn(2)) {
      worker.alive = false;
    } else {
      worker.frozen_until = world_.now() + absl::Seconds(world_.Below(15));
    }
    return true;
  }

  // As the removal barrier does, for tasks that every consumer knows.
  void RemoveUnreadableTasks() {
    for (const wire::TaskInfo& task : trainers_[0].tasks()) {
      const int64_t id = task.task_id();
      if (workers_.at(task.worker_address())->alive ||
          std::ranges::any_of(
              trainers_, [id](const auto& other) { return !other.starting_rounds().contains(id); }))
        continue;
      dispatcher_.Handle([&](DispatcherState& state) {
        if (state.epochs().FindTask(id) != nullptr) state.RemoveTask(id, world_.now());
      });
    }
  }

  // Returns whether the epoch has failed.
  bool CheckFailure() {
    if (std::ranges::none_of(trainers_, &ModelTrainer::failed)) return false;
    Pass(absl::Seconds(10));
    world_.Expect(std::ranges::all_of(trainers_, &ModelTrainer::failed),
                  "only some trainers heard of the failure");
    world_.Expect(sharding_ == Sharding::DYNAMIC && !lenient_ && (coordinated_ || MayHaveLost()),
                  "the epoch failed for no reason");
    return true;
  }

  bool MayHaveLost() const { return !gentle_ || mixed_ || dispatcher_.presumed_dead > 0; }

  void CheckRounds() {
    // A static shard's replacement is refused until the dispatcher gives up on the worker that had
    // it, which takes longest for one of TensorFlow's whose heartbeats it has not yet timed.
    Pass(absl::Seconds(sharding_ == Sharding::DATA ? 150 : 40));
    if (CheckFailure()) return;
    const auto ids = [](const ModelTrainer& trainer) {
      std::vector<int64_t> in_order;
      for (const wire::TaskInfo& task : trainer.tasks()) in_order.push_back(task.task_id());
      return in_order;
    };
    for (const ModelTrainer& trainer : trainers_) {
      world_.Expect(trainer.starting_rounds() == trainers_[0].starting_rounds() &&
                        ids(trainer) == ids(trainers_[0]),
                    "consumers disagree on rounds");
      world_.Expect(!trainer.blocked() && !trainer.tasks().empty(), "a consumer is stuck");
    }
  }

  void CheckEpoch() {
    if (!world_.RunUntil([this] { return std::ranges::all_of(trainers_, &ModelTrainer::finished); },
                         absl::Minutes(30))) {
      world_.Expect(false, "the epoch never ended");
      return;
    }
    Pass(absl::Seconds(10));
    stored::Record record;
    ABSL_CHECK(
        record.ParseFromString(*dispatcher_.disk().at(ChangeLog::Key("iteration", epoch_id_))));
    const int64_t counted = record.epoch().splits_at_risk();
    int64_t missing = 0;
    for (const int64_t times : deliveries_) {
      missing += std::max<int64_t>(pipeline_.passes - times, 0);
      world_.Expect(sharding_ != Sharding::DYNAMIC || times <= pipeline_.passes,
                    "a split was delivered twice");
    }
    if (CheckFailure()) {
      CheckNothingIsLeft();
      return;
    }
    world_.Expect(missing == 0 || lenient_, "the epoch was short, and did not fail");
    // TensorFlow's worker may go on taking splits for a task that the dispatcher has written off.
    world_.Expect(missing <= counted || mixed_,
                  absl::StrCat(missing, " splits vanished, and ", counted, " were counted"));
    world_.Expect(missing == 0 || MayHaveLost(), "a drain or a dispatcher's crash lost splits");
    CheckNothingIsLeft();
  }

  void CheckNothingIsLeft() {
    dispatcher_.Handle([this](DispatcherState& state) {
      for (const ModelTrainer& trainer : trainers_)
        Must(state.ReleaseClient(trainer.client_id(), world_.now()));
    });
    Pass(absl::Milliseconds(100));
    for (const auto& [key, value] : dispatcher_.disk()) {
      const std::string kind = key.substr(0, key.find('/'));
      world_.Expect(kind == "header" || kind == "dataset" || kind == "graph" || kind == "worker",
                    key + " is still stored");
    }
  }

  World world_;
  const Sharding::ShardingPolicy sharding_ =
      std::array{Sharding::DYNAMIC, Sharding::DYNAMIC, Sharding::DYNAMIC, Sharding::DATA,
                 Sharding::OFF}[world_.Below(5)];
  const bool coordinated_ = world_.OneIn(sharding_ == Sharding::OFF ? 2 : 8);
  // Some workers are TensorFlow's.
  const bool mixed_ = world_.OneIn(4);
  // Workers only drain.
  const bool gentle_ = world_.OneIn(3);
  // A fault that may have lost splits is only a warning.
  const bool lenient_ = world_.OneIn(2);
  const int slots_ = 1 + world_.Below(4);
  const ModelPipeline pipeline_{.size = world_.Below(world_.OneIn(3) ? 10 : 300),
                                .passes = sharding_ == Sharding::DYNAMIC ? 1 + world_.Below(2) : 1,
                                .buffer = static_cast<size_t>(world_.Below(2) * world_.Below(30))};
  ModelDispatcher dispatcher_{world_, Options(), pipeline_.size};
  std::vector<std::string> addresses_ = std::vector<std::string>(slots_);
  std::map<std::string, std::shared_ptr<ModelWorker>> workers_;
  std::deque<ModelTrainer> trainers_;
  std::vector<int64_t> deliveries_ = std::vector<int64_t>(pipeline_.size);
  int64_t epoch_id_ = 0;
};

TEST(DispatcherSimulationTest, NoSplitIsRepeatedOrLostSilentlyAndEveryEpochEnds) {
  for (const uint64_t seed : Seeds()) {
    History history(seed);
    ASSERT_EQ(history.Run(), "") << "seed " << seed << "\n" << history.Trace();
  }
}

TEST(DispatcherSimulationTest, CatchesADispatcherThatRepliesBeforeItCommits) {
  std::string violation;
  for (uint64_t seed = 1; seed <= 400 && violation != "a split was delivered twice"; ++seed) {
    violation = History(seed, /*replies_before_commit=*/true).Run();
  }
  EXPECT_EQ(violation, "a split was delivered twice");
}

}  // namespace
}  // namespace feedline::simulation
