#include "services/snapshot/coordinator/stream_assignments.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "reactor/macros.h"
#include "services/snapshot/format/snapshot_folder.h"

namespace feedline::snapshot {

void StreamAssignments::Open(const wire::SnapshotTaskDef& definition,
                             const std::vector<FoundStream>& streams, absl::Time patient_until) {
  Snapshot& snapshot = snapshots_[definition.base_path()] = {
      .phase = Snapshot::Phase::kWriting, .definition = definition, .patient_until = patient_until};
  for (const FoundStream& found : streams) {
    const std::string worker(absl::StripSuffix(found.owner, AdopterName("", found.index)));
    snapshot.streams[found.index] = {.owner = found.owner,
                                     .worker = worker,
                                     .ready = true,
                                     .done = found.done,
                                     .committed = found.committed};
    snapshot.served.insert(worker);
    if (found.done) {
      ++snapshot.streams_done;
    } else {
      snapshot.held[worker].insert(found.index);
    }
  }
  FinishIfAllDone(snapshot);
}

absl::StatusOr<bool> StreamAssignments::Hear(const Heartbeat& worker, absl::Time now) {
  for (auto& [path, snapshot] : snapshots_) {
    const auto held = snapshot.held.find(worker.address);
    if (held == snapshot.held.end()) continue;
    for (const int64_t index : std::set(held->second)) {
      Stream& stream = snapshot.streams.at(index);
      stream.heard = true;
      // TensorFlow's worker has taken the address. It can go by no other name, and run no units.
      const bool needs_feedline = stream.owner != worker.address || snapshot.definition.has_units();
      if (needs_feedline && !worker.is_feedline) Release(snapshot, index);
    }
  }
  for (const wire::SnapshotTaskProgress& report : worker.reports)
    FL_RETURN_IF_ERROR(TakeReport(worker, report, now));
  const bool offered = worker.takes_work && Offer(worker, now);
  return offered || std::ranges::any_of(worker.reports, &wire::SnapshotTaskProgress::completed);
}

absl::Status StreamAssignments::TakeReport(const Heartbeat& worker,
                                           const wire::SnapshotTaskProgress& report,
                                           absl::Time now) {
  const wire::SnapshotTaskDef& task = report.snapshot_task();
  const auto known = snapshots_.find(task.base_path());
  if (known == snapshots_.end()) return absl::OkStatus();
  Snapshot& snapshot = known->second;
  // A worker that was presumed dead must get an answer, which tells it to stop.
  const auto held = snapshot.held.find(worker.address);
  if (held == snapshot.held.end()) return absl::OkStatus();
  if (!held->second.contains(task.stream_index())) {
    if (worker.is_feedline) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("Worker ", worker.address, " reports on stream ", task.stream_index(),
                     " of the snapshot at ", task.base_path(),
                     ", but is assigned a different stream, ", *held->second.begin(), "."));
  }
  Stream& stream = snapshot.streams.at(task.stream_index());
  if (!stream.ready || (!task.owner().empty() && task.owner() != stream.owner))
    return absl::OkStatus();
  if (report.elements() > stream.committed.elements) {
    stream.committed = {};
    stream.committed.Add({.elements = report.elements(), .bytes = report.bytes()});
    stream.fruitless_adoptions = 0;
  }
  stream.note = AsShortText(report.note());
  if (report.has_still_ms()) stream.moved = now - absl::Milliseconds(report.still_ms());
  if (report.completed()) {
    Release(snapshot, task.stream_index());
    stream.done = true;
    ++snapshot.streams_done;
    FinishIfAllDone(snapshot);
  } else if (const absl::Status failure = FromSnapshotError(report.status()); !failure.ok()) {
    End(snapshot, {failure.code(), absl::StrCat("Worker ", worker.address, " failed on stream ",
                                                task.stream_index(), ": ", failure.message())});
  }
  return absl::OkStatus();
}

bool StreamAssignments::Offer(const Heartbeat& worker, absl::Time now) {
  absl::flat_hash_set<std::string_view> reported;
  for (const wire::SnapshotTaskProgress& report : worker.reports)
    reported.insert(report.snapshot_task().base_path());
  int64_t slots = streams_per_worker_;
  std::vector<Snapshot*> candidates;
  for (auto& [path, snapshot] : snapshots_) {
    if (const auto held = snapshot.held.find(worker.address); held != snapshot.held.end()) {
      slots -= std::ssize(held->second);
    } else if (reported.contains(path)) {
      // The worker must drop its old writer first, or a report from that writer could be mistaken
      // for one about a new stream.
      if (snapshot.phase == Snapshot::Phase::kSuspended) --slots;
    } else if (snapshot.phase == Snapshot::Phase::kWriting) {
      candidates.push_back(&snapshot);
    }
  }
  if (slots <= 0) return false;
  Snapshot* neediest = nullptr;
  for (Snapshot* snapshot : candidates) {
    if (worker.is_feedline && TryAdopt(*snapshot, worker.address, now)) return true;
    if (!worker.is_feedline && snapshot->definition.has_units()) continue;
    // Once a stream is done, there is no work for more.
    if (snapshot->streams_done > 0 || snapshot->served.contains(worker.address)) continue;
    if (neediest == nullptr || snapshot->streams.size() < neediest->streams.size())
      neediest = snapshot;
  }
  if (neediest == nullptr) return false;
  const int64_t next = neediest->streams.empty() ? 0 : neediest->streams.rbegin()->first + 1;
  Give(*neediest, next, worker.address, worker.address);
  return true;
}

bool StreamAssignments::TryAdopt(Snapshot& snapshot, const std::string& worker, absl::Time now) {
  while (!snapshot.orphans.empty()) {
    const int64_t index = snapshot.orphans.extract(snapshot.orphans.begin()).value();
    Stream& stream = snapshot.streams.at(index);
    if (!IsOrphan(snapshot, stream, now)) continue;
    if (++stream.fruitless_adoptions > kMostFruitlessAdoptions) {
      End(snapshot, absl::FailedPreconditionError(absl::StrCat(
                        stream.fruitless_adoptions, " workers in a row died on stream ", index,
                        " with nothing more committed, the last being ", stream.owner,
                        ". The pipeline may crash them, or need more memory: see their logs.")));
      return true;
    }
    Release(snapshot, index);
    Give(snapshot, index, worker, AdopterName(worker, index));
    return true;
  }
  return false;
}

void StreamAssignments::Give(Snapshot& snapshot, int64_t index, const std::string& worker,
                             std::string owner) {
  Stream& stream = snapshot.streams[index];
  stream.owner = std::move(owner);
  stream.worker = worker;
  stream.ready = false;
  stream.heard = true;
  snapshot.held[worker].insert(index);
  snapshot.served.insert(worker);
  orders_.push_back({Order::Kind::kAssign, snapshot.definition.base_path(), index, stream.owner});
}

void StreamAssignments::Release(Snapshot& snapshot, int64_t index) {
  Stream& stream = snapshot.streams.at(index);
  stream.note.clear();
  stream.moved = absl::InfiniteFuture();
  const auto held = snapshot.held.find(std::exchange(stream.worker, ""));
  if (held == snapshot.held.end()) return;
  held->second.erase(index);
  if (held->second.empty()) snapshot.held.erase(held);
}

void StreamAssignments::OnAssigned(const std::string& path, int64_t stream,
                                   const std::string& owner) {
  const auto snapshot = snapshots_.find(path);
  if (snapshot == snapshots_.end()) return;
  const auto found = snapshot->second.streams.find(stream);
  if (found != snapshot->second.streams.end() && found->second.owner == owner)
    found->second.ready = true;
}

void StreamAssignments::FinishIfAllDone(Snapshot& snapshot) {
  if (snapshot.streams_done > 0 && snapshot.streams_done == std::ssize(snapshot.streams))
    End(snapshot, absl::OkStatus());
}

void StreamAssignments::End(Snapshot& snapshot, const absl::Status& outcome) {
  snapshot.phase = Snapshot::Phase::kOver;
  snapshot.held.clear();
  orders_.push_back({.kind = outcome.ok() ? Order::Kind::kFinish : Order::Kind::kFail,
                     .path = snapshot.definition.base_path(),
                     .failure = outcome});
}

std::vector<wire::SnapshotTaskDef> StreamAssignments::TasksOf(const Heartbeat& worker) const {
  std::vector<wire::SnapshotTaskDef> tasks;
  for (const wire::SnapshotTaskProgress& report : worker.reports) {
    const auto known = snapshots_.find(report.snapshot_task().base_path());
    if (known != snapshots_.end() && known->second.phase == Snapshot::Phase::kSuspended)
      tasks.push_back(report.snapshot_task());
  }
  for (const auto& [path, snapshot] : snapshots_) {
    const auto held = snapshot.held.find(worker.address);
    if (held == snapshot.held.end()) continue;
    for (const int64_t index : held->second) {
      const Stream& stream = snapshot.streams.at(index);
      if (!stream.ready) continue;
      wire::SnapshotTaskDef& task = tasks.emplace_back(snapshot.definition);
      task.set_stream_index(index);
      if (worker.is_feedline) task.set_owner(stream.owner);
    }
  }
  return tasks;
}

bool StreamAssignments::IsOrphan(const Snapshot& snapshot, const Stream& stream,
                                 absl::Time now) const {
  if (stream.done) return false;
  return stream.worker.empty() ||
         ((stream.heard || now >= snapshot.patient_until) && is_absent_(stream.worker));
}

void StreamAssignments::Tick(absl::Time now) {
  for (auto& [path, snapshot] : snapshots_) {
    snapshot.orphans.clear();
    for (const auto& [index, stream] : snapshot.streams) {
      if (IsOrphan(snapshot, stream, now)) snapshot.orphans.insert(index);
    }
    const bool wants_a_worker = snapshot.streams.empty() || !snapshot.orphans.empty();
    snapshot.wanting_since =
        wants_a_worker ? std::min(snapshot.wanting_since, now) : absl::InfiniteFuture();
  }
}

std::vector<std::string> StreamAssignments::AwaitingFeedlineWorkers() const {
  std::vector<std::string> paths;
  for (const auto& [path, snapshot] : snapshots_) {
    if (snapshot.definition.has_units() && snapshot.streams.empty()) paths.push_back(path);
  }
  return paths;
}

wire::GetSnapshotStreamsResponse StreamAssignments::StreamsOf(const std::string& path) const {
  using Listed = wire::GetSnapshotStreamsResponse::Stream;
  wire::GetSnapshotStreamsResponse response;
  for (const auto& [index, stream] : snapshots_.at(path).streams) {
    Listed& listed = *response.add_streams();
    listed.set_index(index);
    listed.set_state(stream.done ? Listed::DONE : Listed::ASSIGNED);
  }
  return response;
}

wire::SnapshotStatus StreamAssignments::Describe(const std::string& path, absl::Time now) const {
  const Snapshot& snapshot = snapshots_.at(path);
  wire::SnapshotStatus status;
  status.set_path(path);
  status.set_streams_done(snapshot.streams_done);
  status.set_streams_open(std::ssize(snapshot.streams) - snapshot.streams_done);
  Tally total;
  for (const auto& [index, stream] : snapshot.streams) {
    total.Add(stream.committed);
    if (status.stuck()) continue;
    if (!stream.note.empty()) status.set_note(stream.note);
    if (now - stream.moved < kLongestStillness) continue;
    status.set_stuck(true);
    status.set_note(absl::StrCat(
        "Stream ", index, " on worker ", stream.worker, " has had no element for ",
        absl::FormatDuration(absl::Trunc(now - stream.moved, absl::Seconds(1))), ". ",
        stream.note.empty()
            ? "It may be filling a shuffle buffer. Otherwise check that worker and its storage"
            : stream.note));
  }
  status.set_elements(total.elements);
  status.set_bytes(total.bytes);
  const bool has_waited_long = now - snapshot.wanting_since >= kLongestStillness;
  if (snapshot.phase == Snapshot::Phase::kSuspended) {
    status.set_note("Reading its folder");
  } else if (snapshot.streams.empty()) {
    status.set_stuck(has_waited_long);
    status.set_note("Waiting for a worker");
  } else if (!snapshot.orphans.empty()) {
    status.set_stuck(status.stuck() || has_waited_long);
    status.set_note(absl::StrCat("Stream ", *snapshot.orphans.begin(),
                                 " has lost its worker, and waits for a free Feedline worker"));
  }
  return status;
}

}  // namespace feedline::snapshot
