// A snapshot's writers and its dispatcher's split log, stopped at each of their file operations in
// turn.

#include <atomic>
#include <condition_variable>
#include <thread>

#include "absl/log/globals.h"
#include "services/snapshot/coordinator/open_snapshot.h"
#include "services/snapshot/format/snapshot_folder.h"
#include "services/snapshot/memory_files.h"
#include "services/snapshot/saved_numbers.h"
#include "services/snapshot/writer/stream_writer.h"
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

// One snapshot, with a dispatcher that is restarted whenever it dies.
class Site final : public SplitClient {
 public:
  Site(int seed, int64_t count) : random(seed), count_(count) {
    dispatcher_fuse.Fit(*dispatcher_files_);
    Open(RequestFor({.element_bytes = 10, .count = count}, layout.base));
  }

  std::future<Lease> Ask(const wire::LeaseSnapshotSplitsRequest& request,
                         std::stop_token /*cancel*/) override {
    std::promise<Lease> answer;
    answer.set_value(Retry([&] { return log_->Deal(request); }));
    return answer.get_future();
  }

  absl::Status Sync(const wire::SyncSnapshotSplitsRequest& request,
                    std::stop_token /*cancel*/) override {
    return Retry([&] { return log_->Sync(request); });
  }

  void Assign(int64_t stream, const std::string& owner) {
    ABSL_CHECK_OK(Retry([&] { return log_->Assign(stream, owner); }));
  }

  void CutAllPower() {
    disk->CutPower(random);
    Open(std::nullopt);
  }

  wire::SnapshotTaskProgress Write(int64_t stream, const std::string& owner,
                                   const std::shared_ptr<MemoryFiles>& through) {
    const HurriedClock clock(tick);
    wire::SnapshotTaskDef task = definition_;
    task.set_stream_index(stream);
    task.set_owner(owner);
    StreamWriter writer({.engine = std::make_shared<EngineOnFiles>(through, can_save),
                         .dispatcher = {std::shared_ptr<void>(), this},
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
  void Open(std::optional<wire::SnapshotRequest> request) {
    EngineOnFiles engine(dispatcher_files_);
    const auto unguarded = [](absl::FunctionRef<void()> build) {
      build();
      return absl::OkStatus();
    };
    OpenedSnapshot opened =
        Must(OpenSnapshot({layout.base, std::move(request), false, unguarded}, engine));
    log_ = opened.log;
    definition_ = opened.definition;
  }

  template <typename Ask>
  std::invoke_result_t<Ask> Retry(Ask ask) {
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

  const int64_t count_;
  const std::shared_ptr<MemoryFiles> dispatcher_files_ =
      std::make_shared<MemoryFiles>(disk, "dispatcher");
  std::shared_ptr<SplitLog> log_;
  wire::SnapshotTaskDef definition_;
};

class CrashTest : public testing::Test {
 protected:
  const absl::log_internal::ScopedMinLogLevel quiet_{absl::LogSeverityAtLeast::kError};
};

// Runs `attempt` with a fuse of each length, until one outlasts it. Returns how many blew.
int ForEachStep(absl::FunctionRef<bool(int)> attempt) {
  for (int step = 0; !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(absl::StrCat("stopped at step ", step));
    if (!attempt(step)) return step;
  }
  return 0;
}

void SweepWriter(bool cut_power, bool can_save) {
  const int steps = ForEachStep([&](int step) {
    Site site(step, 10);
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

TEST_F(CrashTest, AWriterMayDieAtAnyStep) { SweepWriter(false, true); }
TEST_F(CrashTest, ThePowerMayFailAtAnyStep) { SweepWriter(true, true); }
TEST_F(CrashTest, APipelineWithoutCheckpointsIsStillSavedOnce) { SweepWriter(true, false); }

TEST_F(CrashTest, TheDispatcherMayDieOrLosePowerAtAnyStep) {
  for (const bool loses_power : {false, true}) {
    const int steps = ForEachStep([&](int step) {
      Site site(step, 24);
      // Quick enough for leases of several splits.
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
    EXPECT_GT(steps, 100);
  }
}

TEST_F(CrashTest, AWriterThatWakesAfterItsSuccessorHasFinishedChangesNothing) {
  ForEachStep([](int step) {
    Site site(step, 10);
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

TEST_F(CrashTest, AWriterWronglyPresumedDeadCannotHarmItsSuccessor) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Site site(seed, 10);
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

TEST_F(CrashTest, ALostChunkOrCheckpointIsAnErrorAndNeverARepeat) {
  for (const std::string victim : {"/chunks", "/streams/stream_0/checkpoints"}) {
    Site site(0, 100);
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

TEST_F(CrashTest, AFailureThatMayPassIsRetriedAndThenReported) {
  for (const int outages : {3, 1000}) {
    Site site(0, 10);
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

}  // namespace
}  // namespace feedline::snapshot
