#include "client/runtime/attendant.h"

#include <utility>

#include "transfer/methods.h"

namespace feedline {

void Attendant::Start() {
  loop_->Post([this] {
    if (!calling_) Call();
  });
}

std::shared_ptr<const void> Attendant::Hold(const std::string& dataset_id) {
  loop_->Post([this, dataset_id] {
    if (++holds_[dataset_id] == 1) Call();
  });
  return {this, [this, loop = loop_, dataset_id](const void* /*unused*/) {
            loop->Post([this, dataset_id] {
              if (--holds_[dataset_id] > 0) return;
              holds_.erase(dataset_id);
              Call();
            });
          }};
}

// Takes the place of the open call.
void Attendant::Call() {
  std::exchange(call_, {}).request_stop();
  calling_ = true;
  wire::AttendRequest request;
  request.set_trainer(trainer_);
  for (const auto& [id, count] : holds_) request.add_dataset_ids(id);
  rpc_.Send(dispatcher_, methods::kAttend, request,
            {.retry_for = absl::InfiniteDuration(), .cancel = call_.get_token()},
            [this, replaced = call_.get_token()](const absl::StatusOr<wire::Empty>& answer) {
              loop_->Post([this, replaced, roll_call = answer.ok()] {
                if (replaced.stop_requested()) return;
                calling_ = false;
                if (roll_call) Call();
              });
            });
}

}  // namespace feedline
