#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/stored/snapshot.pb.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/coordinator/deal_log.h"

namespace feedline::snapshot {

// The log of a snapshot that is divided into splits, as TensorFlow's servers divide it.
//
// Each split gets a file before any worker hears of it. Syncing each file would cost a disk flush.
// So a single synced log holds a copy of every split that a commit, or the end of a pass, relies
// on. After a power cut, the log restores those splits' files. Any later splits are dealt again.
class SplitLog final : public DealLog {
 public:
  // `one_pass` says that the pipeline reads its sources only once.
  SplitLog(std::shared_ptr<Files> files, Layout layout, SplitSources sources, bool one_pass);

  // One call at a time for each source, whose index is in range.
  absl::StatusOr<wire::GetSnapshotSplitResponse> Deal(const wire::GetSnapshotSplitRequest& wanted);

  absl::Status Sync(const wire::SyncSnapshotSplitsRequest& request);

  // This also brings the sources to where the account ends, and Close lets go of them.
  absl::Status Recover(const std::vector<FoundStream>& streams) override;
  absl::Status Assign(int64_t stream, const std::string& owner) override;
  void Close() override;
  absl::Status fault() const override;
  int64_t dealt() const override { return dealt_; }
  void Describe(wire::SnapshotStatus& status) const override;

 private:
  static constexpr int kLogFormatVersion = 1;

  struct Source {
    // Sets `ready` from `from`, which may block. Only Deal uses `ready` and `exhausted`, and it has
    // one caller at a time for each source, so this needs no lock.
    absl::Status Fetch(SplitSource& from);

    std::shared_ptr<SplitSource> splits;
    int64_t pass = 0;
    // Taken from `splits`, and not dealt yet.
    std::optional<Split> ready;
    bool exhausted = false;
  };
  struct Account {
    std::string owner;
    // By source.
    std::vector<int64_t> counts;
  };

  // These three are in split_log_recovery.cc.
  absl::StatusOr<int64_t> RestoreFromLog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::vector<SplitId>> ListAllSplits() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status DropTornTail(const std::vector<FoundStream>& streams, std::vector<SplitId>& splits,
                            int64_t logged);

  absl::Status WriteSplit(const SplitId& id, const Split& split);
  absl::StatusOr<Account*> AccountOf(int64_t stream, const std::string& owner)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Advance(int64_t source, int64_t pass) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status MakeStream(int64_t stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Remember(const SplitId& id, const Split& split)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WriteLog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Guard(const absl::Status& outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WhyUnusable() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Files> files_;
  const Layout layout_;
  // The number of splits in all, if that is known.
  const std::optional<int64_t> total_;
  std::atomic<int64_t> dealt_ = 0;

  mutable Mutex mutex_;
  std::vector<Source> sources_ ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, Account> accounts_ ABSL_GUARDED_BY(mutex_);
  stored::SnapshotDeals unlogged_ ABSL_GUARDED_BY(mutex_);
  size_t unlogged_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t log_files_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace feedline::snapshot
