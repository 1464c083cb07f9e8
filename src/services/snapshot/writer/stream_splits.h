#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <stop_token>

#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/format/layout.h"

namespace feedline::snapshot {

// The dispatcher, as a writer of splits sees it. Both calls block, and outlast its outages.
// Thread-safe.
class SplitClient {
 public:
  virtual ~SplitClient() = default;

  virtual absl::StatusOr<wire::GetSnapshotSplitResponse> Ask(
      const wire::GetSnapshotSplitRequest& request, std::stop_token cancel) = 0;

  virtual absl::Status Sync(const wire::SyncSnapshotSplitsRequest& request,
                            std::stop_token cancel) = 0;
};

// One source's splits, for one run of a stream's pipeline: first those that the stream was dealt
// before, from their files, and then new ones.
class StreamSplits final : public SplitSource {
 public:
  struct Options {
    std::shared_ptr<Files> files;
    std::shared_ptr<SplitClient> dispatcher;
    // Each request is a copy of this, with the place filled in.
    wire::GetSnapshotSplitRequest identity;
  };

  explicit StreamSplits(Options options) : options_(std::move(options)) {}

  // After an error, it reports the end of the source. Otherwise a pipeline that ignores errors
  // would spin.
  absl::StatusOr<std::optional<Split>> Next() override;
  absl::Status Reset() override;
  void Cancel() override { cancel_.request_stop(); }
  std::optional<SplitPlace> place() const override;
  void ReturnTo(SplitPlace place) override;

  // Not OK once Next has failed. Nothing that the pipeline has done since may be committed.
  absl::Status health() const;

 private:
  struct Held {
    SplitId id;
    // Absent if it is to be read from its file.
    std::optional<Split> split;
  };

  absl::StatusOr<std::optional<Split>> Take(SplitPlace& place)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(taking_);
  absl::Status Refill(SplitPlace place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(taking_);
  absl::Status HoldEarlier(int64_t first, int64_t end) ABSL_EXCLUSIVE_LOCKS_REQUIRED(taking_);

  const Options options_;
  std::stop_source cancel_;

  // Next holds this throughout, and so while it waits.
  Mutex taking_;
  std::deque<Held> held_ ABSL_GUARDED_BY(taking_);
  int64_t ended_pass_ ABSL_GUARDED_BY(taking_) = -1;

  mutable Mutex mutex_;
  SplitPlace place_ ABSL_GUARDED_BY(mutex_);
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline::snapshot
