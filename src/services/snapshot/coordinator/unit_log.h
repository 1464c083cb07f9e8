#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedline/mutex.h"
#include "feedline/stored/snapshot.pb.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/coordinator/deal_log.h"
#include "units/ledger.h"

namespace feedline::snapshot {

// The log of a snapshot that is divided into units. It is a UnitLedger in which each run of a
// stream's pipeline is a task, and a record counts as delivered once it is committed. Calls that
// block must come one at a time.
//
// When a stream starts a new task, that ends its previous task, and brings a claim for the commits
// that were never reported. The claim is complete. A task may start only if its stream has
// announced no later one, so any task that has started did so before the new task's writer fenced
// off the others.
class UnitLog final : public DealLog {
 public:
  struct Answer {
    wire::SnapshotLedgerResponse response;
    // It may be sent once Store has succeeded for this.
    int64_t revision = 0;
  };

  // Makes a folder that has no streams and no log into one of units.
  static absl::Status Create(Files& files, const Layout& layout, const wire::UnitTerms& terms);
  // Nullopt if the folder is not one of units.
  static absl::StatusOr<std::optional<wire::UnitTerms>> ReadTerms(Files& files,
                                                                  const Layout& layout);

  UnitLog(std::shared_ptr<Files> files, Layout layout, wire::UnitTerms terms);

  // Does not block. `sharers` is the number of workers that may take units.
  absl::StatusOr<Answer> Take(const wire::SnapshotLedgerRequest& request, int64_t sharers);

  // One write serves all the requests that have been taken until then.
  absl::Status Store(int64_t revision);

  absl::Status Recover(const std::vector<FoundStream>& streams) override;
  absl::Status Assign(int64_t stream, const std::string& owner) override;
  absl::Status CheckWhole() const override;
  void Close() override;
  absl::Status fault() const override;
  int64_t dealt() const override;
  void Describe(wire::SnapshotStatus& status) const override;

 private:
  using Stream = stored::SnapshotLedger::Stream;

  absl::StatusOr<wire::SnapshotLedgerResponse> Step(Stream& stream,
                                                    const wire::SnapshotLedgerRequest& request,
                                                    int64_t sharers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Start(Stream& stream, const wire::SnapshotLedgerRequest::Start& start)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WriteOwner(int64_t stream, const std::string& owner);
  absl::Status Guard(const absl::Status& outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Files> files_;
  const Layout layout_;
  const wire::UnitTerms terms_;

  // Never held while a file is used.
  mutable Mutex mutex_;
  UnitLedger ledger_ ABSL_GUARDED_BY(mutex_){terms_};
  std::map<int64_t, std::string> owners_ ABSL_GUARDED_BY(mutex_);
  // What the file should hold. It grows only with streams and open units.
  stored::SnapshotLedger image_ ABSL_GUARDED_BY(mutex_);
  int64_t revision_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t stored_revision_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace feedline::snapshot
