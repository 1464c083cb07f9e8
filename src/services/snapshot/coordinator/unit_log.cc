#include "services/snapshot/coordinator/unit_log.h"

#include <algorithm>
#include <utility>

#include "absl/numeric/int128.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/format/snapshot_folder.h"

namespace feedline::snapshot {
namespace {

constexpr int kUnitsFormatVersion = 2;

// Each report may cost a synced file, and only commits, which are rarer, bring receipts.
int64_t SnapshotReportIntervalMs(int64_t sharers) {
  return std::clamp<int64_t>(2 * sharers, 250, 5000);
}

// Not a code that clients retry: the caller must begin a new task.
absl::Status Overtaken(const wire::SnapshotLedgerRequest& request) {
  return absl::OutOfRangeError(absl::StrCat("Task ", request.task_id(), " of stream ",
                                            request.stream_index(),
                                            " has ended, or another has taken its place."));
}

// Counts the positions of all the sources, in all laps.
void DescribePositions(const stored::UnitCursor& cursor, const stored::SnapshotLedger& ledger,
                       wire::SnapshotStatus& status) {
  const auto bounded = [](absl::int128 count) {
    return static_cast<int64_t>(std::min<absl::int128>(count, limits::kLargestId));
  };
  absl::int128 dealt = 0;
  absl::int128 lap_size = 0;
  bool size_is_known = cursor.laps() >= 0;
  for (const stored::UnitCursor::Input& input : cursor.inputs()) {
    dealt += input.size() < 0 ? input.next() : std::min(input.next(), input.size());
    lap_size += std::max<int64_t>(input.size(), 0);
    size_is_known = size_is_known && input.size() >= 0;
  }
  lap_size = bounded(lap_size);
  status.set_splits_dealt(bounded(lap_size * cursor.lap() + dealt));
  if (size_is_known) status.set_splits_total(bounded(lap_size * cursor.laps()));

  // A unit stays open until all its records are committed. A remainder's few records do not count.
  absl::int128 open = 0;
  for (const auto& [key, record] : ledger.records()) {
    if (!record.has_unit() || record.unit().remainder()) continue;
    const wire::Unit& unit = record.unit().unit();
    const int64_t size = cursor.inputs(static_cast<int>(unit.input())).size();
    const int64_t end = size < 0 ? unit.end() : std::min(unit.end(), size);
    open += std::max(end, unit.begin()) - unit.begin();
  }
  status.set_splits_committed(bounded(std::max<absl::int128>(status.splits_dealt() - open, 0)));
}

}  // namespace

absl::Status UnitLog::Create(Files& files, const Layout& layout, const wire::UnitTerms& terms) {
  for (const std::string& folder : {layout.Scratch(), layout.SplitLogFolder(), layout.Units()}) {
    FL_RETURN_IF_ERROR(EnsureFolder(files, folder));
    FL_RETURN_IF_ERROR(files.SyncFolder(ParentOf(folder)));
  }
  stored::SnapshotDeals refusal;
  refusal.set_format_version(kUnitsFormatVersion);
  FL_RETURN_IF_ERROR(PublishRecord(files, layout.SplitLogFile(0), refusal.SerializeAsString()));
  FL_RETURN_IF_ERROR(PublishRecord(files, layout.Ledger(), ""));
  stored::SnapshotTerms record;
  record.set_format_version(kUnitsFormatVersion);
  *record.mutable_terms() = terms;
  return PublishRecord(files, layout.Terms(), record.SerializeAsString());
}

absl::StatusOr<std::optional<wire::UnitTerms>> UnitLog::ReadTerms(Files& files,
                                                                  const Layout& layout) {
  stored::SnapshotTerms record;
  const absl::Status read = ReadRecord(files, layout.Terms(), record);
  if (absl::IsNotFound(read)) return std::nullopt;
  FL_RETURN_IF_ERROR(read);
  FL_RETURN_IF_ERROR(
      CheckFormatVersion(layout.Terms(), record.format_version(), kUnitsFormatVersion));
  if (record.terms().plan().inputs().empty()) return Damaged(layout.Terms() + " has no plan");
  return record.terms();
}

UnitLog::UnitLog(std::shared_ptr<Files> files, Layout layout, wire::UnitTerms terms)
    : files_(std::move(files)), layout_(std::move(layout)), terms_(std::move(terms)) {}

absl::Status UnitLog::Recover(const std::vector<FoundStream>& streams) {
  stored::SnapshotLedger image;
  const absl::Status read = ReadRecord(*files_, layout_.Ledger(), image);
  if (absl::IsNotFound(read)) return Damaged(layout_.Ledger() + " is missing");
  FL_RETURN_IF_ERROR(read);
  // The last dispatcher may have died before it synced the name.
  FL_RETURN_IF_ERROR(files_->SyncFolder(layout_.Units()));

  MutexLock lock(mutex_);
  image_ = std::move(image);
  for (const FoundStream& stream : streams) owners_[stream.index] = stream.owner;
  for (const auto& [index, stream] : image_.streams()) {
    if (!owners_.contains(index)) return Damaged(layout_.Owner(index) + " is missing");
  }
  bool fits = true;
  for (const auto& [key, record] : image_.records()) fits = fits && ledger_.Restore(record);
  if (fits && ledger_.OnRestored()) return absl::OkStatus();
  return Damaged(layout_.Ledger() + " has records that do not fit together");
}

absl::Status UnitLog::Assign(int64_t stream, const std::string& owner) {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(Guard(absl::OkStatus()));
  lock.unlock();
  const absl::Status written = WriteOwner(stream, owner);
  lock.lock();
  owners_[stream] = owner;
  return Guard(written);
}

// The stream gets no folder of splits, and without that TensorFlow's dispatcher refuses it.
absl::Status UnitLog::WriteOwner(int64_t stream, const std::string& owner) {
  FL_RETURN_IF_ERROR(EnsureFolder(*files_, layout_.Stream(stream)));
  FL_RETURN_IF_ERROR(files_->SyncFolder(layout_.Streams()));
  return Publish(*files_, layout_.Owner(stream), owner, Durability::kSynced);
}

absl::StatusOr<UnitLog::Answer> UnitLog::Take(const wire::SnapshotLedgerRequest& request,
                                              int64_t sharers) {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(Guard(absl::OkStatus()));
  const auto owner = owners_.find(request.stream_index());
  if (owner == owners_.end() || owner->second != request.owner())
    return NotTheOwner(layout_.base, request.stream_index(), request.owner());
  FL_ASSIGN_OR_RETURN(wire::SnapshotLedgerResponse response,
                      Step((*image_.mutable_streams())[request.stream_index()], request, sharers));
  FL_RETURN_IF_ERROR(Guard(ledger_.failure()));
  ledger_.TakeChanges(
      [&records = *image_.mutable_records()](const std::string& key, const UnitLedger::Fill* fill) {
        records.erase(key);
        if (fill != nullptr) (*fill)(records[key]);
      });
  return Answer{std::move(response), ++revision_};
}

absl::StatusOr<wire::SnapshotLedgerResponse> UnitLog::Step(
    Stream& stream, const wire::SnapshotLedgerRequest& request, int64_t sharers) {
  wire::SnapshotLedgerResponse response;
  const int64_t task_id = request.task_id();
  if (request.has_announce()) {
    image_.set_last_task(image_.last_task() + 1);
    stream.set_announced_task(image_.last_task());
    response.set_task_id(image_.last_task());
    *response.mutable_terms() = terms_;
    return response;
  }
  if (request.has_start()) {
    if (task_id != stream.announced_task()) return Overtaken(request);
    if (task_id != stream.started_task()) FL_RETURN_IF_ERROR(Start(stream, request.start()));
    response.set_has_work(ledger_.has_work());
    return response;
  }
  if (task_id != stream.started_task() || !stream.running()) return Overtaken(request);
  const bool is_last = request.has_last_report();
  FL_ASSIGN_OR_RETURN(
      *response.mutable_units(),
      ledger_.Report(task_id, is_last ? request.last_report() : request.report(), sharers));
  response.mutable_units()->set_report_interval_ms(SnapshotReportIntervalMs(sharers));
  if (is_last) {
    ledger_.Release(task_id);
    stream.set_running(false);
  }
  return response;
}

absl::Status UnitLog::Start(Stream& stream, const wire::SnapshotLedgerRequest::Start& start) {
  if (stream.running()) {
    const int64_t earlier = stream.started_task();
    ledger_.Revoke(earlier, /*crashed=*/start.worker_uid() != stream.worker_uid());
    // A claim for another task was taken in when the earlier one started.
    if (start.claim().task_id() == earlier) FL_RETURN_IF_ERROR(Guard(ledger_.Claim(start.claim())));
    ledger_.Release(earlier);
  }
  stream.set_started_task(stream.announced_task());
  stream.set_running(true);
  stream.set_worker_uid(start.worker_uid());
  return absl::OkStatus();
}

absl::Status UnitLog::Store(int64_t revision) {
  MutexLock lock(mutex_);
  if (revision <= stored_revision_) return absl::OkStatus();
  FL_RETURN_IF_ERROR(Guard(absl::OkStatus()));
  const int64_t latest = revision_;
  const std::string record = image_.SerializeAsString();
  lock.unlock();
  const absl::Status written = PublishRecord(*files_, layout_.Ledger(), record);
  lock.lock();
  if (written.ok()) stored_revision_ = latest;
  return Guard(written);
}

absl::Status UnitLog::CheckWhole() const {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(ledger_.failure());
  if (ledger_.complete()) return absl::OkStatus();
  return Damaged(absl::StrCat("All of ", layout_.Streams(), " are done, but ", layout_.Ledger(),
                              " has records that none has saved"));
}

void UnitLog::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
}

absl::Status UnitLog::Guard(const absl::Status& outcome) {
  if (!closed_) fault_.Update(outcome);
  return !closed_ && fault_.ok() ? absl::OkStatus() : NotDealing(layout_.base, fault_);
}

absl::Status UnitLog::fault() const {
  MutexLock lock(mutex_);
  return fault_;
}

int64_t UnitLog::dealt() const {
  MutexLock lock(mutex_);
  return ledger_.counts().dealt();
}

void UnitLog::Describe(wire::SnapshotStatus& status) const {
  MutexLock lock(mutex_);
  DescribePositions(ledger_.cursor(), image_, status);
  status.set_units_redone(ledger_.counts().redone());
  if (status.note().empty()) status.set_note(AsShortText(terms_.plan().bottleneck()));
}

}  // namespace feedline::snapshot
