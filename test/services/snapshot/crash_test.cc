// A snapshot's writers and its dispatcher's log, stopped at each of their file operations in turn.

#include <atomic>
#include <condition_variable>
#include <thread>

#include "absl/log/globals.h"
#include "services/snapshot/coordinator/open_snapshot.h"
#include "services/snapshot/coordinator/split_log.h"
#include "services/snapshot/coordinator/unit_log.h"
#include "services/snapshot/format/snapshot_folder.h"
#include "services/snapshot/memory_files.h"
#include "services/snapshot/saved_numbers.h"
#include "services/snapshot/writer/split_run.h"
#include "services/snapshot/writer/stream_writer.h"
#include "services/worker/server/unit_run.h"
#include "support/test_cluster.h"

namespace feedline::snapshot {
namespace {

// Leaps at each reading, so that commits come every few elements.
class HurriedClock final : public Clock {
 public:
  explicit HurriedClock(absl::Duration step) : step_(step) {}
  absl::Time Now() const override { return absl::UnixEpoch() + step_ * readings_++; }

 private:
  const absl::Duration step_;
  mutable std::atomic<int64_t> readings_ = 0;
};

// Fails a process's file operations from one of them on, as its death would.
struct Fuse {
  void Fit(MemoryFiles& files) {
    files.before_each = [this](const std::string&) {
      return steps_left-- > 0 ? absl::OkStatus() : absl::DataLossError("killed");
    };
  }
  bool blown() const { return steps_left < 0; }

  int steps_left = INT32_MAX;
};

enum class Division : uint8_t { kUnits, kSplits };

// One snapshot, with a dispatcher that is restarted whenever it dies.
class Site final : public SplitClient {
 public:
  Site(Division division, int seed, int64_t count)
      : random(seed), division_(division), count_(count) {
    dispatcher_fuse.Fit(*dispatcher_files_);
    Open(RequestFor({.element_bytes = 10, .count = count}, layout.base));
  }

  absl::StatusOr<wire::GetSnapshotSplitResponse> Ask(const wire::GetSnapshotSplitRequest& request,
                                                     std::stop_token /*cancel*/) override {
    return Retry([&] { return dynamic_cast<SplitLog&>(*log_).Deal(request); });
  }

  absl::Status Sync(const wire::SyncSnapshotSplitsRequest& request,
                    std::stop_token /*cancel*/) override {
    return Retry([&] { return dynamic_cast<SplitLog&>(*log_).Sync(request); });
  }

  void Assign(int64_t stream, const std::string& owner) {
    ABSL_CHECK_OK(Retry([&] { return log_->Assign(stream, owner); }));
  }

  void CutAllPower() {
    std::scoped_lock lock(dispatcher_mutex_);
    disk->CutPower(random);
    Open(std::nullopt);
  }

  wire::SnapshotTaskProgress Write(int64_t stream, const std::string& owner,
                                   const std::shared_ptr<MemoryFiles>& through) {
    const HurriedClock clock(tick);
    wire::SnapshotTaskDef task =
        Retry([this] { return absl::StatusOr<wire::SnapshotTaskDef>(definition_); }).value();
    task.set_stream_index(stream);
    task.set_owner(owner);
    const std::shared_ptr<Engine> engine = NewEngine(through);
    const auto new_run = [&](std::shared_ptr<Files> own_files,
                             std::stop_token cancel) -> std::unique_ptr<StreamRun> {
      if (!task.has_units()) {
        return std::make_unique<SplitRun>(SplitRun::Options{engine,
                                                            std::move(own_files),
                                                            {std::shared_ptr<void>(), this},
                                                            task,
                                                            std::move(cancel)});
      }
      const auto uid = static_cast<int64_t>(std::hash<std::string>()(owner));
      return std::make_unique<UnitRun>(UnitRun::Options{engine,
                                                        {std::shared_ptr<void>(), &loop_},
                                                        std::bind_front(&Site::UseLedger, this),
                                                        task,
                                                        uid,
                                                        std::move(cancel)});
    };
    StreamWriter writer({.engine = engine,
                         .new_run = new_run,
                         .clock = &clock,
                         .task = task,
                         .max_chunk_bytes = 150,
                         .first_pause = absl::ZeroDuration()});
    writer.Run();
    return writer.progress();
  }

  wire::SnapshotTaskProgress WriteUntil(Fuse& fuse, int64_t stream, const std::string& owner) {
    const auto mortal = std::make_shared<MemoryFiles>(disk);
    fuse.Fit(*mortal);
    return Write(stream, owner, mortal);
  }

  void Complete(int64_t stream, const std::string& owner) {
    const wire::SnapshotTaskProgress progress = Write(stream, owner, files);
    EXPECT_TRUE(progress.completed()) << progress.status().message();
  }

  std::vector<int64_t> Saved() const { return SavedNumbers(*files, layout); }

  void ExpectEachOnce() {
    EXPECT_TRUE(IsOk(Retry([this] { return log_->CheckWhole(); })));
    EXPECT_EQ(MarkSnapshotDone(*files, layout).value_or(Tally()).elements, count_);
    disk->CutPower(random);
    EXPECT_EQ(Saved(), UpTo(count_));
  }

  const Layout layout{"/snapshot"};
  const std::shared_ptr<MemoryDisk> disk = std::make_shared<MemoryDisk>();
  const std::shared_ptr<MemoryFiles> files = std::make_shared<MemoryFiles>(disk);
  std::mt19937 random;
  Fuse dispatcher_fuse;
  int dispatcher_deaths = 0;
  bool dispatcher_loses_power = false;
  bool can_save = true;
  absl::Duration tick = absl::Milliseconds(300);

 private:
  std::shared_ptr<Engine> NewEngine(const std::shared_ptr<MemoryFiles>& through) const {
    if (division_ == Division::kUnits) return std::make_shared<UnitEngineOnFiles>(through);
    return std::make_shared<EngineOnFiles>(through, can_save);
  }

  void UseLedger(const wire::SnapshotLedgerRequest& request, const std::stop_token& cancel,
                 const std::function<void(UnitRun::Response)>& done) {
    done(Retry([&]() -> UnitRun::Response {
      if (cancel.stop_requested()) return absl::CancelledError();
      auto& log = dynamic_cast<UnitLog&>(*log_);
      const absl::StatusOr<UnitLog::Answer> answer = log.Take(request, /*sharers=*/2);
      FL_RETURN_IF_ERROR(log.fault());
      FL_RETURN_IF_ERROR(answer.status());
      FL_RETURN_IF_ERROR(log.Store(answer->revision));
      return answer->response;
    }));
  }

  void Open(std::optional<wire::SnapshotRequest> request) {
    const auto unguarded = [](absl::FunctionRef<void()> build) {
      build();
      return absl::OkStatus();
    };
    OpenedSnapshot opened = Must(OpenSnapshot({layout.base, std::move(request), false, unguarded},
                                              NewEngine(dispatcher_files_)));
    log_ = opened.log;
    definition_ = opened.definition;
  }

  template <typename Ask>
  std::invoke_result_t<Ask> Retry(Ask ask) {
    std::scoped_lock lock(dispatcher_mutex_);
    auto answer = ask();
    if (dispatcher_fuse.blown()) {
      ++dispatcher_deaths;
      dispatcher_fuse = {};
      if (dispatcher_loses_power) disk->CutPower(random, "dispatcher");
      Open(std::nullopt);
      answer = ask();
    }
    if (absl::IsOutOfRange(StatusOf(answer))) return absl::AbortedError("forgotten");
    return answer;
  }

  const Division division_;
  const int64_t count_;
  const std::shared_ptr<MemoryFiles> dispatcher_files_ =
      std::make_shared<MemoryFiles>(disk, "dispatcher");
  // A task's reports also come from the loop.
  std::mutex dispatcher_mutex_;
  std::shared_ptr<DealLog> log_;
  wire::SnapshotTaskDef definition_;
  EventLoop loop_{"reports"};
};

class CrashTest : public testing::TestWithParam<Division> {
 protected:
  const absl::log_internal::ScopedMinLogLevel quiet_{absl::LogSeverityAtLeast::kError};
};

INSTANTIATE_TEST_SUITE_P(, CrashTest, testing::Values(Division::kUnits, Division::kSplits),
                         [](const auto& one) {
                           return one.param == Division::kUnits ? "Units" : "Splits";
                         });

// Runs `attempt` with a fuse of each length, until one outlasts it. Returns how many blew.
int ForEachStep(absl::FunctionRef<bool(int)> attempt) {
  for (int step = 0; !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(absl::StrCat("stopped at step ", step));
    if (!attempt(step)) return step;
  }
  return 0;
}

void SweepWriter(Division division, bool cut_power, bool can_save) {
  const int steps = ForEachStep([&](int step) {
    Site site(division, step, 10);
    site.can_save = can_save;
    site.Assign(0, "first");
    Fuse fuse{step};
    const int64_t reported = site.WriteUntil(fuse, 0, "first").elements();
    const std::vector<int64_t> read_early = site.Saved();
    if (cut_power) site.CutAllPower();
    EXPECT_GE(std::ssize(site.Saved()), reported);
    // The second dies early, and so often while it recovers.
    site.Assign(0, "second");
    Fuse second{static_cast<int>(site.random() % 60)};
    site.WriteUntil(second, 0, "second");
    if (cut_power) site.CutAllPower();
    site.Complete(0, "second");
    site.ExpectEachOnce();
    EXPECT_EQ(read_early, UpTo(std::ssize(read_early)));
    return fuse.blown();
  });
  EXPECT_GT(steps, 50);
}

TEST_P(CrashTest, AWriterMayDieAtAnyStep) { SweepWriter(GetParam(), false, true); }
TEST_P(CrashTest, ThePowerMayFailAtAnyStep) { SweepWriter(GetParam(), true, true); }
TEST_P(CrashTest, APipelineWithoutCheckpointsIsStillSavedOnce) {
  SweepWriter(GetParam(), true, false);
}

TEST_P(CrashTest, TheDispatcherMayDieOrLosePowerAtAnyStep) {
  for (const bool loses_power : {false, true}) {
    const int steps = ForEachStep([&](int step) {
      Site site(GetParam(), step, 24);
      site.tick = absl::Milliseconds(step % 2 == 0 ? 40 : 300);
      site.dispatcher_loses_power = loses_power;
      site.dispatcher_fuse = {step};
      site.Assign(0, "first");
      site.Assign(1, "second");
      Fuse pause{70};
      site.WriteUntil(pause, 0, "first");
      site.Complete(1, "second");
      site.Complete(0, "first");
      site.ExpectEachOnce();
      return site.dispatcher_deaths > 0;
    });
    EXPECT_GT(steps, 50);
  }
}

TEST_P(CrashTest, AWriterThatWakesAfterItsSuccessorHasFinishedChangesNothing) {
  ForEachStep([](int step) {
    Site site(GetParam(), step, 10);
    site.Assign(0, "frozen");
    const auto files = std::make_shared<MemoryFiles>(site.disk);
    int steps_left = step;
    files->before_each = [&](const std::string&) {
      if (steps_left-- == 0) {
        site.Assign(0, "successor");
        site.Complete(0, "successor");
      }
      return absl::OkStatus();
    };
    site.Write(0, "frozen", files);
    site.ExpectEachOnce();
    EXPECT_FALSE(Must(site.files->Exists(site.layout.StreamError(0))));
    return steps_left < 0;
  });
}

// Lets two threads run one at a time, changing over at random file operations.
class Baton {
 public:
  Baton(int seed, int odds) : random_(seed), odds_(odds) {}

  void Await(int runner) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return holder_ == runner; });
  }

  void MaybePass(int runner) {
    if (alone_ || random_() % odds_ != 0) return;
    Pass(runner);
    Await(runner);
  }

  void Leave(int runner) {
    alone_ = true;
    Pass(runner);
  }

 private:
  void Pass(int runner) {
    std::scoped_lock lock(mutex_);
    holder_ = 1 - runner;
    changed_.notify_all();
  }

  std::mt19937 random_;
  const int odds_;
  bool alone_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  int holder_ = 0;
};

TEST_P(CrashTest, AWriterWronglyPresumedDeadCannotHarmItsSuccessor) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Site site(GetParam(), seed, 10);
    site.Assign(0, "old");
    // A worker that restarts at its address has the same name, and the two may fence each other.
    const std::string heir = seed % 3 == 0 ? "old" : "new";
    Baton baton(seed, 4 + seed % 20);
    int head_start = seed % 150;
    const auto old_files = std::make_shared<MemoryFiles>(site.disk);
    old_files->before_each = [&](const std::string&) {
      if (head_start-- <= 0) baton.MaybePass(0);
      return absl::OkStatus();
    };
    const auto new_files = std::make_shared<MemoryFiles>(site.disk);
    new_files->before_each = [&](const std::string&) {
      baton.MaybePass(1);
      return absl::OkStatus();
    };
    wire::SnapshotTaskProgress successor;
    std::jthread other([&] {
      baton.Await(1);
      site.Assign(0, heir);
      successor = site.Write(0, heir, new_files);
      baton.Leave(1);
    });
    site.Write(0, "old", old_files);
    baton.Leave(0);
    other.join();
    if (heir == "new") {
      EXPECT_TRUE(successor.completed()) << successor.status().message();
    }
    site.Complete(0, heir);
    site.ExpectEachOnce();
  }
}

TEST_P(CrashTest, ALostChunkOrCheckpointIsAnErrorAndNeverARepeat) {
  for (const std::string victim : {"/chunks", "/streams/stream_0/checkpoints"}) {
    Site site(GetParam(), 0, 100);
    site.Assign(0, "worker");
    Fuse fuse{150};
    ASSERT_GT(site.WriteUntil(fuse, 0, "worker").elements(), 0);
    const std::string folder = site.layout.base + victim;
    for (const std::string& name : Must(site.files->List(folder)))
      ASSERT_TRUE(IsOk(site.files->Remove(absl::StrCat(folder, "/", name))));
    EXPECT_TRUE(Fails(FromSnapshotError(site.Write(0, "worker", site.files).status()),
                      Code::kInternal, "is damaged"));
    EXPECT_TRUE(Must(site.files->Exists(site.layout.StreamError(0))));
  }
}

TEST_P(CrashTest, AFailureThatMayPassIsRetriedAndThenReported) {
  for (const int outages : {3, 1000}) {
    Site site(GetParam(), 0, 10);
    site.Assign(0, "worker");
    const auto files = std::make_shared<MemoryFiles>(site.disk);
    files->before_each = [left = outages](const std::string& path) mutable {
      return absl::StrContains(path, "/chunks/") && left-- > 0 ? absl::UnavailableError("outage")
                                                               : absl::OkStatus();
    };
    const wire::SnapshotTaskProgress progress = site.Write(0, "worker", files);
    EXPECT_EQ(progress.completed(), outages == 3);
    EXPECT_EQ(progress.status().message(), outages == 3 ? "" : "outage");
    EXPECT_NE(progress.status().code(), wire::SnapshotError::UNAVAILABLE);
    if (progress.completed()) site.ExpectEachOnce();
  }
}

// Each worker commits twice, and dies before the dispatcher has heard of the second commit.
TEST(UnitCrashTest, CommitsThatWereNeverReportedAreClaimed) {
  const absl::log_internal::ScopedMinLogLevel quiet(absl::LogSeverityAtLeast::kError);
  Site site(Division::kUnits, 0, 200);
  for (int life = 0; life < 10; ++life) {
    const std::string owner = absl::StrCat("worker", life / 5);
    const size_t before = site.Saved().size();
    const auto mortal = std::make_shared<MemoryFiles>(site.disk);
    mortal->before_each = [&, checkpoints = 0](const std::string& path) mutable {
      if (checkpoints >= 2) return absl::DataLossError("killed");
      const bool is_new =
          absl::StrContains(path, "/checkpoint_") && !Must(site.files->Exists(path));
      checkpoints += is_new ? 1 : 0;
      return absl::OkStatus();
    };
    site.Assign(0, owner);
    EXPECT_FALSE(site.Write(0, owner, mortal).completed());
    EXPECT_GT(site.Saved().size(), before);
  }
  site.Assign(0, "last");
  site.Complete(0, "last");
  site.ExpectEachOnce();
}

}  // namespace
}  // namespace feedline::snapshot
