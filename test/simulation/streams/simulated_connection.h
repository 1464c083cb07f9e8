#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "simulation/world.h"
#include "transfer/connection/connection.h"

namespace feedline::simulation {

// One direction of a connection. Messages keep their order, and each waits for a random time in
// the sender's queue and then on the wire. Create it with std::make_shared.
template <typename Message>
class Pipe : public std::enable_shared_from_this<Pipe<Message>> {
 public:
  using OnMessage = absl::AnyInvocable<void(absl::StatusOr<Message>) &&>;

  explicit Pipe(World& world) : world_(world) {}

  void Write(Message message, Callback on_sent) {
    if (closed_) return;
    queued_.push_back({std::move(message), std::move(on_sent)});
    Later(last_departure_, [this] {
      if (queued_.empty() || cut_) return;
      Queued leaving = std::move(queued_.front());
      queued_.pop_front();
      Carry(std::move(leaving.message));
      if (leaving.on_sent != nullptr) std::move(leaving.on_sent)();
    });
  }

  // The sender is done. The receiver gets `end` after the messages that have left the queue.
  void Close(const absl::Status& end) {
    if (std::exchange(closed_, true)) return;
    queued_.clear();
    Carry(end);
  }

  // Nothing more gets through, and neither end is told.
  void Cut() { cut_ = true; }

  // What leaves the queue from now on arrives no sooner than `time`.
  void Stall(absl::Time time) { last_arrival_ = std::max(last_arrival_, time); }

  // The receiver gets `end` in place of the messages that it has not read.
  void Fail(const absl::Status& end) {
    arrived_.clear();
    end_.Update(end);
    HandOver();
  }

  void Read(OnMessage on_message) {
    waiting_ = std::move(on_message);
    HandOver();
  }

 private:
  struct Queued {
    Message message;
    Callback on_sent;
  };

  void Later(absl::Time& previous, const World::Event& event) {
    const int most_us = world_.storm && world_.OneIn(10) ? 100'000 : 1000;
    previous = std::max(previous, world_.now() + absl::Microseconds(world_.Below(most_us)));
    world_.After(previous - world_.now(), [self = this->shared_from_this(), event] { event(); });
  }

  void Carry(const absl::StatusOr<Message>& message) {
    Later(last_arrival_, [this, message] {
      if (cut_ || !end_.ok()) return;
      if (message.ok()) arrived_.push_back(*message);
      end_ = message.status();
      HandOver();
    });
  }

  void HandOver() {
    if (waiting_ == nullptr || (arrived_.empty() && end_.ok())) return;
    absl::StatusOr<Message> next = arrived_.empty() ? absl::StatusOr<Message>(end_) : arrived_[0];
    if (next.ok()) arrived_.pop_front();
    std::exchange(waiting_, nullptr)(std::move(next));
  }

  World& world_;
  std::deque<Queued> queued_;
  bool closed_ = false;
  bool cut_ = false;
  absl::Time last_departure_;
  absl::Time last_arrival_;
  std::deque<Message> arrived_;
  absl::Status end_;
  OnMessage waiting_;
};

// A connection in memory, which a test can break.
class SimulatedConnection {
 public:
  explicit SimulatedConnection(World& world)
      : world_(&world),
        requests_(std::make_shared<Pipe<wire::StreamRequest>>(world)),
        responses_(std::make_shared<Pipe<wire::StreamResponse>>(world)) {}

  // Call each of these once.
  std::unique_ptr<ConnectionToWorker> ReaderEnd() const {
    return std::make_unique<Endpoint<wire::StreamResponse, wire::StreamRequest>>(responses_,
                                                                                 requests_);
  }
  std::unique_ptr<ConnectionToReader> WorkerEnd() const {
    return std::make_unique<Endpoint<wire::StreamRequest, wire::StreamResponse>>(requests_,
                                                                                 responses_);
  }

  // Holds back messages until `time`, and neither end is told.
  void Stall(absl::Time time) const {
    requests_->Stall(time);
    responses_->Stall(time);
  }

  // Loses all that is on its way. Each end finds out after its own delay.
  void Break(absl::Duration reader_delay, absl::Duration worker_delay) const {
    requests_->Cut();
    responses_->Cut();
    const absl::Status broken = absl::UnavailableError("The connection broke.");
    world_->After(reader_delay, [pipe = responses_, broken] { pipe->Fail(broken); });
    world_->After(worker_delay, [pipe = requests_, broken] { pipe->Fail(broken); });
  }

 private:
  template <typename Incoming, typename Outgoing>
  class Endpoint final : public Connection<Incoming, Outgoing> {
   public:
    Endpoint(std::shared_ptr<Pipe<Incoming>> incoming, std::shared_ptr<Pipe<Outgoing>> outgoing)
        : incoming_(std::move(incoming)), outgoing_(std::move(outgoing)) {}
    ~Endpoint() override { End(absl::CancelledError("The connection was dropped.")); }

    void Read(Connection<Incoming, Outgoing>::OnMessage on_message) override {
      incoming_->Read(std::move(on_message));
    }
    void Write(Outgoing message, Callback on_sent) override {
      outgoing_->Write(std::move(message), std::move(on_sent));
    }
    void End(const absl::Status& status) override {
      outgoing_->Close(status.ok() ? absl::OutOfRangeError("The connection has ended.") : status);
      // The callback that this runs may hold the last reference to this object.
      std::shared_ptr(incoming_)->Fail(absl::CancelledError("This end has closed."));
    }

   private:
    const std::shared_ptr<Pipe<Incoming>> incoming_;
    const std::shared_ptr<Pipe<Outgoing>> outgoing_;
  };

  World* world_;
  std::shared_ptr<Pipe<wire::StreamRequest>> requests_;
  std::shared_ptr<Pipe<wire::StreamResponse>> responses_;
};

}  // namespace feedline::simulation
