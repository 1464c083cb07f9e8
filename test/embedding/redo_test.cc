// What a dynamically sharded CustomDataset gives when workers leave or disagree.

#include <atomic>
#include <future>

#include "embedding/host.h"

namespace feedline {
namespace {

// The counting engine, with one of its steps changed.
class AlteredEngine final : public Engine {
 public:
  enum class Fault : uint8_t { kNoSplits, kOtherSplits, kOtherElements, kEndsEarly, kPassingError };

  explicit AlteredEngine(Fault fault) : fault_(fault) {}

  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    return std::make_unique<Altered>(Must(inner_.Build(std::move(spec))), fault_, calls_);
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override {
    if (fault_ == Fault::kNoSplits) return Engine::MakeSplitSources(graph);
    SplitSources sources = Must(inner_.MakeSplitSources(graph));
    if (fault_ == Fault::kOtherSplits) Must(sources.front()->Next());
    return sources;
  }

 private:
  using Calls = std::shared_ptr<std::atomic<int>>;

  struct Altered final : Pipeline {
    Altered(std::unique_ptr<Pipeline> inner, Fault fault, Calls calls)
        : inner(std::move(inner)), fault(fault), calls(std::move(calls)) {}
    absl::StatusOr<std::optional<Element>> Next() override {
      if (fault == Fault::kEndsEarly) return std::nullopt;
      absl::StatusOr<std::optional<Element>> next = inner->Next();
      if (fault == Fault::kPassingError && ++*calls == 20) return absl::UnavailableError("outage");
      if (fault != Fault::kOtherElements || !next.ok()) return next;
      if (std::optional<Element>& element = *next; element.has_value())
        element->components = {{dtypes::kUint8, {1}, {"7"}}};
      return next;
    }
    const std::unique_ptr<Pipeline> inner;
    const Fault fault;
    const Calls calls;
  };

  const Fault fault_;
  const Calls calls_ = std::make_shared<std::atomic<int>>();
  CountingEngine inner_;
};

class RedoTest : public testing::Test {
 protected:
  using Fault = AlteredEngine::Fault;
  static constexpr int kCount = 3000;

  std::unique_ptr<WorkerServer> AddWorker(std::optional<Fault> fault = std::nullopt) {
    return Started(NewWorkerServer(
        {.dispatcher_address = dispatcher_->BoundAddress()},
        {.engine = fault.has_value() ? std::make_shared<AlteredEngine>(*fault) : Counting()}));
  }

  // Reads some numbers, and leaves the worker with more.
  void Begin(bool repeats = false, int taken = 100) {
    reader_ = OpenCount(*dispatcher_, kCount,
                        {.sharding = ShardingPolicy::kDynamic, .buffer_elements = 4}, {}, repeats);
    for (Tensors element; std::ssize(seen_) < taken;) {
      ASSERT_EQ(Must(reader_->Next(element, absl::Minutes(1))), Reader::Step::kElement);
      seen_.push_back(std::stoi(std::string(element.at(0).data)));
    }
  }

  absl::StatusOr<std::vector<int>> ReadAll() { return ReadNumbers(reader_, seen_); }

  const std::unique_ptr<DispatcherServer> dispatcher_ =
      Started(NewDispatcherServer({}, {.engine = Counting()}));
  std::unique_ptr<Reader> reader_;
  std::vector<int> seen_;
};

TEST_F(RedoTest, AStoppedWorkersPartIsRedone) {
  auto worker = AddWorker();
  Begin();
  worker.reset();
  worker = AddWorker();
  EXPECT_EQ(Must(ReadAll()), NumbersBelow(kCount));
}

TEST_F(RedoTest, APassingErrorIsRetried) {
  const auto worker = AddWorker(Fault::kPassingError);
  Begin();
  EXPECT_EQ(Must(ReadAll()), NumbersBelow(kCount));
}

TEST_F(RedoTest, AWorkerThatDiffersFailsTheEpoch) {
  for (const Fault fault : {Fault::kOtherSplits, Fault::kOtherElements}) {
    auto worker = AddWorker();
    seen_.clear();
    Begin();
    worker.reset();
    worker = AddWorker(fault);
    EXPECT_TRUE(Fails(ReadAll(), Code::kDataLoss, "allow_differing_replay"));
  }
}

TEST_F(RedoTest, AnEngineThatBreaksTheContractIsNamed) {
  for (const auto& [fault, words] : {std::pair(Fault::kNoSplits, "same MakeSplitSources"),
                                     std::pair(Fault::kEndsEarly, "must use all")}) {
    const auto worker = AddWorker(fault);
    Begin(/*repeats=*/false, /*taken=*/0);
    EXPECT_TRUE(Fails(ReadAll(), Code::kFailedPrecondition, words));
  }
}

TEST_F(RedoTest, ARepeatingDatasetLosesNothingInADrain) {
  const auto draining = AddWorker(Fault::kNoSplits);
  Begin(/*repeats=*/true);
  const auto other = AddWorker(Fault::kNoSplits);
  [[maybe_unused]] const auto drained = std::async(std::launch::async, [&] { draining->Drain(); });
  EXPECT_EQ(Must(ReadAll()), NumbersBelow(kCount));
}

TEST_F(RedoTest, ARepeatingDatasetFailsWhenItsWorkerStops) {
  auto worker = AddWorker();
  Begin(/*repeats=*/true);
  worker.reset();
  EXPECT_TRUE(Fails(ReadAll(), Code::kDataLoss, "stopped before it had served"));
}

TEST_F(RedoTest, ARepeatingDatasetDoesNotHideAPassingError) {
  const auto worker = AddWorker(Fault::kPassingError);
  Begin(/*repeats=*/true, /*taken=*/0);
  EXPECT_TRUE(Fails(ReadAll(), Code::kDataLoss, "outage"));
}

}  // namespace
}  // namespace feedline
