#include "services/admin/headline.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace feedline {
namespace {

std::string AboutJobs(const wire::ClusterStatus& status) {
  const int64_t jobs = status.jobs_size();
  int64_t waiting = 0;
  int64_t fed = 0;
  int64_t idle = 0;
  for (const wire::JobStatus& job : status.jobs()) {
    const wire::Verdict::Kind kind = job.verdict().kind();
    waiting += kind > wire::Verdict::TRAINER_BOUND ? 1 : 0;
    fed += kind == wire::Verdict::TRAINER_BOUND ? 1 : 0;
    idle += kind == wire::Verdict::IDLE ? 1 : 0;
  }
  const auto some = [jobs](int64_t count) -> std::string {
    if (jobs == 1) return "the job is";
    return absl::StrCat(count, " of ", jobs, " jobs ", count == 1 ? "is" : "are");
  };
  if (jobs == 0) return "";
  if (waiting > 0) return some(waiting) + " waiting for data";
  if (idle == jobs) return "no trainer is reading";
  if (fed + idle == jobs) return "training is not waiting for data";
  return fed > 0 ? some(fed) + " keeping up" : "no verdict yet";
}

std::string AboutSnapshots(const wire::ClusterStatus& status) {
  const auto& snapshots = status.snapshots();
  const auto some = [](int64_t count) {
    return count == 1 ? "a snapshot is" : absl::StrCat(count, " snapshots are");
  };
  if (const int64_t stuck = std::ranges::count(snapshots, true, &wire::SnapshotStatus::stuck))
    return some(stuck) + " stuck";
  if (const int64_t writing = std::ranges::count(snapshots, wire::SnapshotStatus::WRITING,
                                                 &wire::SnapshotStatus::state))
    return some(writing) + " being written";
  return "";
}

// Only the latest epoch and the latest snapshot count, since a later success makes a failure old
// news.
std::string AboutFailures(const wire::ClusterStatus& status) {
  const bool snapshot =
      !status.snapshots().empty() && status.snapshots(0).state() == wire::SnapshotStatus::FAILED;
  const bool epoch =
      std::ranges::any_of(status.jobs(), [](auto& job) { return !job.error().empty(); }) ||
      (!status.ended_epochs().empty() &&
       status.ended_epochs().rbegin()->outcome() == wire::EndedEpoch::FAILED);
  if (epoch && snapshot) return "the last epoch and the last snapshot failed";
  if (!epoch && !snapshot) return "";
  return absl::StrCat("the last ", epoch ? "epoch" : "snapshot", " failed");
}

}  // namespace

std::string ChooseHeadline(const wire::ClusterStatus& status) {
  const bool is_read = std::ranges::any_of(status.jobs(), [](const wire::JobStatus& job) {
    return job.verdict().kind() != wire::Verdict::IDLE;
  });
  std::vector<std::string> clauses = {AboutJobs(status), AboutSnapshots(status),
                                      is_read ? "" : AboutFailures(status)};
  std::erase(clauses, "");
  std::string headline = clauses.empty() ? "no job is running" : absl::StrJoin(clauses, ", and ");
  headline[0] = absl::ascii_toupper(headline[0]);
  return headline;
}

}  // namespace feedline
