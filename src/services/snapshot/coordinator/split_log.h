#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "feedline/engine.h"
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
  // Reads the account, and brings `sources` to where it ends.
  static absl::StatusOr<std::shared_ptr<SplitLog>> Open(std::shared_ptr<Files> files, Layout layout,
                                                        SplitSources sources,
                                                        std::vector<FoundStream>& streams);

  SplitLog(std::shared_ptr<Files> files, Layout layout, SplitSources sources);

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

  // These do not block. The second is the splits in one pass over all sources, if that is known.
  int64_t dealt() const { return dealt_; }
  std::optional<int64_t> splits_in_a_pass() const;
  size_t source_count() const { return sources_.size(); }

 private:
  static constexpr int kLogFormatVersion = 1;

  struct Source {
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

  // In split_log_recovery.cc.
  absl::Status Recover(std::vector<FoundStream>& streams);
  absl::Status ReadStreams(std::vector<FoundStream>& streams);
  absl::StatusOr<int64_t> RestoreFromLog();
  absl::StatusOr<std::vector<SplitId>> ListAllSplits();
  absl::Status DropTornTail(const std::vector<FoundStream>& streams, std::vector<SplitId>& splits,
                            int64_t logged);
  absl::Status Reposition(Source& source) const;

  // The rest need the mutex.
  absl::StatusOr<Account*> AccountOf(int64_t stream, const std::string& owner);
  absl::Status Advance(int64_t source, int64_t pass);
  absl::Status Fetch(std::unique_lock<std::mutex>& lock, Source& source, int64_t count, bool reset);
  absl::Status MakeStream(int64_t stream);
  absl::Status WriteSplit(const SplitId& id, const Split& split);
  absl::Status Remember(const SplitId& id, const Split& split);
  absl::Status WriteLog();
  absl::Status Guard(const absl::Status& outcome);
  absl::Status WhyUnusable() const;

  // Inside the scratch space of TensorFlow's dispatcher, which empties it when it takes over.
  std::string LogFolder() const { return layout_.Scratch() + "/source_0"; }

  const std::shared_ptr<Files> files_;
  const Layout layout_;
  std::atomic<int64_t> dealt_ = 0;

  mutable std::mutex mutex_;
  std::vector<Source> sources_;
  std::map<int64_t, Account> accounts_;
  stored::SnapshotDeals unlogged_;
  size_t unlogged_bytes_ = 0;
  int64_t log_files_ = 0;
  absl::Status fault_;
  bool closed_ = false;
};

// The answer to a worker that asks about a stream that is not its own.
absl::Status NotTheOwner(std::string_view path, int64_t stream, std::string_view worker);

}  // namespace feedline::snapshot
