#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "feedline/service.h"
#include "feedline/wire/extension.pb.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Keeps the Attend calls of Feedline's trainers open. Each call shows that its trainer is running,
// and keeps the temporary datasets that it names. Used only on the control loop.
class Attendance {
 public:
  explicit Attendance(Control& control) : control_(control) {}

  void Arrive(const wire::AttendRequest& request, Call<wire::Empty> call);

  // Answers the trainer's open calls. If it is still running, it shows that by calling again.
  void RollCall(uint64_t trainer);

  // Cancels the open calls.
  void Clear() { open_.clear(); }

 private:
  struct OpenCall {
    Call<wire::Empty> call;
    std::vector<DatasetUse> datasets;
    std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  };
  // The trainer, and a number for the call.
  using Key = std::pair<uint64_t, int64_t>;

  Control& control_;
  std::map<Key, OpenCall> open_;
  int64_t calls_taken_ = 0;
};

}  // namespace feedline
