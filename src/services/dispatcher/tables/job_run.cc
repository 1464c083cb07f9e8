#include "services/dispatcher/tables/job_run.h"

#include <algorithm>

#include "services/common/limits.h"

namespace feedline {

JobRun::Ruling JobRun::Judge(const Applicant& applicant, const Terms& terms,
                             const TrainerTable& trainers, absl::Time now,
                             std::vector<uint64_t>& roll_call) const {
  const auto found = members.find(applicant.trainer);
  const bool former = found != members.end() && found->second.run() != number;
  if (former && !applicant.dataset_made.has_value()) return Ruling::kSuperseded;
  const stored::Member* member = found == members.end() || former ? nullptr : &found->second;
  if (!applicant.other_pipeline && (terms.open_to_all || PlainlyBelongs(applicant, member)))
    return Ruling::kJoin;

  // Only a sign that came after the question shows that the run is alive: a trainer that was just
  // killed has given recent ones, and one whose machine died still has its call open.
  bool alive = last_sign > applicant.asked_at || applicant.trainer_is_reading;
  // If the applicant was running at the same time as this run, it is not a restart, so an open call
  // is evidence enough.
  const bool ran_beside = member == nullptr && applicant.trainer_started <= last_sign;
  absl::Time expected_until = stock_readers > 0
                                  ? std::max(last_sign + kStockSilence, stock_expected_until)
                                  : absl::InfinitePast();
  std::vector<uint64_t> to_ask;
  for (const auto& [trainer, other] : members) {
    if (alive) break;
    if (trainer == applicant.trainer || other.run() != number) continue;
    const TrainerTable::Presence presence = trainers.Of(trainer);
    alive = presence.last_call > applicant.asked_at || (ran_beside && presence.open_calls > 0);
    if (presence.open_calls > 0) to_ask.push_back(trainer);
    expected_until = std::max(expected_until, presence.gone_since());
  }

  if (alive) {
    if (applicant.other_pipeline) return Ruling::kOtherPipeline;
    // The applicant is not a slow rank if it has read this epoch before. Nor is it if the only
    // trainer that answered is a process that read the job long ago.
    const bool begins_again =
        member != nullptr || (!ran_beside && applicant.asked_at - last_sign > kLongestLateness);
    return begins_again && applicant.epoch_is_over ? Ruling::kAmbiguous : Ruling::kJoin;
  }
  roll_call.insert(roll_call.end(), to_ask.begin(), to_ask.end());
  return now < expected_until ? Ruling::kWait : JudgeWithNobodyLeft(applicant, terms, now);
}

bool JobRun::PlainlyBelongs(const Applicant& applicant, const stored::Member* member) const {
  // If nothing has been read yet, the applicant cannot miss anything by joining.
  if (unread || applicant.ordinal > highest_ordinal) return true;
  if (!applicant.dataset_made.has_value()) return member != nullptr;
  return *applicant.dataset_made <= last_sign ||
         (member != nullptr && applicant.ordinal > member->ordinal());
}

JobRun::Ruling JobRun::JudgeWithNobodyLeft(const Applicant& applicant, const Terms& terms,
                                           absl::Time now) const {
  if (applicant.other_pipeline) {
    const bool made_beside = applicant.dataset_made.value_or(absl::InfiniteFuture()) <= last_sign;
    return made_beside ? Ruling::kOtherPipeline : Ruling::kNewRun;
  }
  if (terms.coordinated) return Ruling::kNewRun;
  // It may have outlived the others, and then the rest of their epoch is its own.
  if (!applicant.dataset_made.has_value() && applicant.trainer_started <= last_sign)
    return applicant.epoch_is_over ? Ruling::kAmbiguous : Ruling::kJoin;
  // TensorFlow's trainers say nothing between epochs, so only a death shows that they are gone.
  const bool over = only_feedline_readers || stock_readers > 0 || stock_reader_lapsed ||
                    now - last_sign > kLongestSilence;
  if (over) return Ruling::kNewRun;
  return terms.endless ? Ruling::kJoin : Ruling::kAmbiguous;
}

// A member that was pruned and comes back is judged by the age of its dataset, so pruning loses
// little.
std::vector<uint64_t> JobRun::Prune(const TrainerTable& trainers, absl::Time now) {
  std::vector<uint64_t> pruned;
  if (members.size() < prune_at_) return pruned;
  const bool too_many = std::cmp_greater_equal(members.size(), limits::kConsumers);
  for (const auto& [trainer, member] : members) {
    const bool far_behind = member.run() != number || member.ordinal() < highest_ordinal - 1;
    if ((far_behind || too_many) && trainers.Of(trainer).gone_since() < now)
      pruned.push_back(trainer);
  }
  for (const uint64_t trainer : pruned) members.erase(trainer);
  prune_at_ = std::max(kFewMembers, 2 * members.size());
  return pruned;
}

}  // namespace feedline
