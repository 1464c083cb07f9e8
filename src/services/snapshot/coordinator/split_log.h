#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/stored/snapshot.pb.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/format/layout.h"

namespace feedline::snapshot {

// A stream as a dispatcher finds it on disk.
struct FoundStream {
  int64_t index = 0;
  std::string owner;
  bool done = false;
  Tally committed;
};

// Deals one snapshot's splits to its streams, and keeps the account in the snapshot's folder.
// Thread-safe. Methods block unless they say otherwise.
//
// Each split has a file before anybody hears of it. Syncing those would cost a disk flush for each,
// so a synced log holds a copy of all that a commit or the end of a pass relies on. After a
// power cut the log restores its splits' files, and what is torn beyond it is dealt again.
class SplitLog {
 public:
  SplitLog(std::shared_ptr<Files> files, Layout layout, SplitSources sources);

  // Call this first. It reads the account, and brings the sources to where that ends.
  absl::Status Recover(std::vector<FoundStream>& streams);

  // Makes the stream if it is new, and turns away any earlier owner.
  absl::Status Assign(int64_t stream, const std::string& owner);

  // One call at a time for each source, whose index is in range.
  absl::StatusOr<wire::LeaseSnapshotSplitsResponse> Deal(
      const wire::LeaseSnapshotSplitsRequest& request);

  absl::Status Sync(const wire::SyncSnapshotSplitsRequest& request);

  // The split log writes nothing once this has returned, and lets go of the sources.
  void Close();

  // Not OK once a file or a source has failed, after which every call is answered UNAVAILABLE.
  absl::Status fault() const;

  // This does not block.
  int64_t dealt() const { return dealt_; }
  // Returns the number of splits in one pass over all sources, if that is known.
  std::optional<int64_t> splits_in_a_pass() const;

 private:
  static constexpr int kLogFormatVersion = 1;

  struct Source {
    // Fills `ready` from `from`, which may block. Only Deal uses `ready` and `exhausted`, and it
    // has one caller at a time for each source, so this needs no lock.
    absl::Status Fetch(SplitSource& from, int64_t count);

    std::shared_ptr<SplitSource> splits;
    int64_t size = -1;
    int64_t pass = 0;
    int64_t dealt_in_pass = 0;
    // Taken from `splits`, and not dealt yet.
    std::deque<Split> ready;
    bool exhausted = false;
  };
  struct Account {
    std::string owner;
    // By source.
    std::vector<int64_t> counts;
  };

  // These four are in split_log_recovery.cc.
  absl::Status ReadStreams(std::vector<FoundStream>& streams) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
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

  // Inside the scratch space of TensorFlow's dispatcher, which empties it when it takes over.
  std::string LogFolder() const { return layout_.Scratch() + "/source_0"; }

  const std::shared_ptr<Files> files_;
  const Layout layout_;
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

// The answer to a worker that asks about a stream that is not its own.
absl::Status NotTheOwner(std::string_view path, int64_t stream, std::string_view worker);

}  // namespace feedline::snapshot
