#include "services/dispatcher/handlers/attendance.h"

#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline {

void Attendance::Arrive(const wire::AttendRequest& request, Call<wire::Empty> call) {
  FL_DCHECK(control_.loop().IsCurrent());
  if (open_.size() >= limits::kClients) {
    std::move(call).Fail(limits::Busy(limits::kClients, "trainers"));
    return;
  }
  const Key key(request.trainer(), calls_taken_++);
  OpenCall& open = open_.try_emplace(key, std::move(call)).first->second;
  for (const std::string& id : request.dataset_ids()) {
    if (auto use = control_.state->datasets().Use(id); use.ok())
      open.datasets.push_back(*std::move(use));
  }
  control_.state->trainers().OnCallOpened(request.trainer(), control_.Now());
  open.on_cancel.emplace(open.call.cancellation(), [this, key, loops = control_.loops] {
    loops->control().Post([this, key] {
      if (open_.erase(key) == 0) return;
      control_.state->trainers().OnCallEnded(key.first, control_.Now() + TrainerTable::kAfterBreak);
    });
  });
}

void Attendance::RollCall(uint64_t trainer) {
  auto next = open_.lower_bound({trainer, 0});
  while (next != open_.end() && next->first.first == trainer) {
    std::move(next->second.call).Finish(wire::Empty());
    next = open_.erase(next);
    control_.state->trainers().OnCallEnded(trainer, control_.Now() + TrainerTable::kAfterRollCall);
  }
}

}  // namespace feedline
