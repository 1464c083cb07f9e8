#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "client/reading.h"
#include "client/task_stream.h"

namespace feedline {

// Fetches one consumer's share of a task's rounds, one round at a time. If the worker cannot be
// reached, it votes to drop the task, as TensorFlow's consumers do. Used only on the client's loop.
class RoundLink final : TaskStream::Listener {
 public:
  // No parcel means a skip. It may not destroy the link.
  using Done = std::function<void(absl::StatusOr<std::optional<Parcel>>)>;

  RoundLink(const Reading& reading, TaskRoute task);

  void Ask(int64_t round, Done done);

  // While the dispatcher presumes the worker dead, each try gets only a moment.
  void SetAbsent(bool absent);

  // Answers the round under way with a skip, and asks no more.
  void Retire();

  bool busy() const { return done_ != nullptr; }
  bool retired() const { return retired_; }
  // Whether it waits for a worker that is said to be alive, and that has never answered.
  bool unreached() const { return busy() && !absent_ && !answered_ && !task_.connected(); }
  const std::string& address() const { return task_.address; }

 private:
  void Try();
  void LimitTry();
  void Fail(const absl::Status& status);
  void VoteToRemove();
  void RetrySoon();
  void Answer(absl::StatusOr<std::optional<Parcel>> outcome);
  wire::StreamRequest Acknowledgement() const;

  void OnFrame(const wire::StreamResponse& frame, std::vector<Parcel> parcels) override;
  void OnEnded(const absl::Status& status) override;
  void OnTick() override { stream_->Send(Acknowledgement()); }

  const Reading& reading_;
  const TaskRoute task_;
  bool unary_;
  bool absent_ = false;
  bool retired_ = false;
  bool answered_ = false;

  wire::GetElementRequest request_;
  Done done_;
  int failures_ = 0;
  bool trying_ = false;
  Backoff backoff_;
  EventLoop::Timer timer_;
  // The unary call under way, to the worker or to the dispatcher.
  std::optional<Scope> call_;

  std::unique_ptr<TaskStream> stream_;
  int64_t received_ = 0;
};

}  // namespace feedline
