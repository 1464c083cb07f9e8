#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "client/links/reader_context.h"
#include "client/links/worker_stream.h"

namespace feedline {

// Fetches one consumer's share of a task's rounds, one round at a time. If the worker cannot be
// reached, it votes to drop the task, as TensorFlow's consumers do. Used only on the client's loop.
class RoundLink final : WorkerStream::Listener {
 public:
  // Gets the outcome of a round, in which no element means a skip. It must not destroy the link.
  using Done = std::function<void(absl::StatusOr<std::optional<ReceivedElement>>)>;

  RoundLink(const ReaderContext& context, TaskRoute task);

  void Ask(int64_t round, Done done);

  // While the dispatcher presumes the worker dead, each try gets only a moment.
  void SetAbsent(bool absent);

  // Fails if the task is unguarded, and its worker has gone away since it first answered.
  absl::Status CheckWorker(bool listed) const;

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
  void Answer(absl::StatusOr<std::optional<ReceivedElement>> outcome);
  wire::StreamRequest Acknowledgement() const;

  void OnFrame(const wire::StreamResponse& frame, std::vector<ReceivedElement> elements) override;
  void OnEnded(const absl::Status& status) override;
  void OnTick() override { stream_->Send(Acknowledgement()); }

  const ReaderContext& context_;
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

  std::unique_ptr<WorkerStream> stream_;
  int64_t received_ = 0;
};

}  // namespace feedline
