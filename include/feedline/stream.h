#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "feedline/bounded_queue.h"
#include "feedline/call.h"
#include "feedline/callback.h"
#include "feedline/method.h"
#include "feedline/mutex.h"

// The two directions of a stream of messages. Each is a thread-safe handle whose copies share the
// stream, so a callback may capture one. Callbacks run on any thread, and must not block.
namespace feedline {
namespace internal {

// Says what limits a stream's unsent messages: its max_unsent_bytes, or the writer's own count.
enum class BoundBy : uint8_t { kLimit, kWriter };

// One end of a stream of serialized messages. Its methods have the contracts of the handles below.
class StreamEnd {
 public:
  using OnMessage = absl::AnyInvocable<void(absl::StatusOr<absl::Cord>) &&>;
  using OnOutcome = absl::AnyInvocable<void(const absl::Status&) &&>;

  virtual ~StreamEnd() = default;

  virtual void Read(OnMessage on_message) = 0;
  // Ends the stream because a message does not parse. Returns the status that its reader should
  // get.
  virtual absl::Status Reject(const absl::Status& fault) = 0;

  // Writes `message`. If that is an error, it ends the stream instead.
  virtual bool Write(absl::StatusOr<absl::Cord> message, Callback on_sent, BoundBy bound) = 0;
  virtual void End(const absl::Status& status) = 0;
  virtual void Abort(const absl::Status& error) = 0;
  // Starts the end_timeout, for a writer whose last messages are still in a queue of its own.
  virtual void ExpectEnd() = 0;
  virtual bool ended() const = 0;
  virtual void OnEnd(OnOutcome on_end) = 0;

  virtual void SendInitialMetadata() = 0;
};

// Shared by all the handles of a stream. Its deleter runs when the last of them has been destroyed.
using StreamHold = std::shared_ptr<const void>;

// Returns a hold that aborts the stream when it is released, unless the stream has been ended. It
// keeps `inner` alive until then.
StreamHold HoldForWriting(std::shared_ptr<StreamEnd> end, StreamHold inner = nullptr);

}  // namespace internal

// Reads the messages that the peer sends. After the last message comes a status. That is
// OUT_OF_RANGE if the peer finished sending, and otherwise says what went wrong, so an upload that
// was cut short never looks complete. A message that does not parse ends the stream.
template <typename Message>
class StreamReader {
 public:
  StreamReader(std::shared_ptr<internal::StreamEnd> end, internal::StreamHold hold)
      : end_(std::move(end)), hold_(std::move(hold)) {}

  // Reads one message. `on_message` runs once, with an absl::StatusOr<Message>. The peer can send
  // only as fast as you read. While one Read is under way, another gets FAILED_PRECONDITION.
  template <std::invocable<absl::StatusOr<Message>> OnMessage>
  void Read(OnMessage on_message) const {
    end_->Read([end = end_, on_message = std::move(on_message)](
                   const absl::StatusOr<absl::Cord>& bytes) mutable {
      absl::StatusOr<Message> message =
          bytes.ok() ? internal::ParseAs<Message>(*bytes) : bytes.status();
      if (bytes.ok() && !message.ok()) message = end->Reject(message.status());
      std::move(on_message)(std::move(message));
    });
  }

  // Runs `on_message` with each message in turn, and then with the status. The next message is read
  // as soon as `on_message` returns. So if it only passes messages to another thread, use Read
  // instead, or they may pile up.
  template <std::invocable<absl::StatusOr<Message>> OnMessage>
  void ReadEach(OnMessage on_message) const {
    Read([self = *this,
          on_message = std::move(on_message)](absl::StatusOr<Message>&& message) mutable -> void {
      const bool more = message.ok();
      on_message(std::move(message));
      if (more) self.ReadEach(std::move(on_message));
    });
  }

 private:
  internal::LastingPointer<internal::StreamEnd> end_;
  internal::StreamHold hold_;
};

// Sends messages to the peer, in order, within the method's StreamLimits.
//
// The stream ends exactly once: by End, by Abort, or by cancellation. If the last copy of this
// handle is destroyed before any of those, the stream is aborted. So a forgotten stream cannot hold
// up a server that is stopping.
template <typename Message>
class StreamWriter {
 public:
  StreamWriter(std::shared_ptr<internal::StreamEnd> end, internal::StreamHold hold)
      : end_(std::move(end)), hold_(std::move(hold)) {}

  // Queues a message. Returns false, and drops it, if the stream has ended or this write ends it.
  // `on_sent` runs once gRPC has taken the message, or is destroyed if the stream is aborted first.
  bool Write(const Message& message, Callback on_sent = nullptr) const {
    return end_->Write(internal::Serialize(message), std::move(on_sent), internal::BoundBy::kLimit);
  }

  // Like Write, for a message that is already serialized, so that many streams can share its bytes.
  bool WriteEncoded(absl::Cord message, Callback on_sent = nullptr) const {
    return end_->Write(internal::Serialize(std::move(message)), std::move(on_sent),
                       internal::BoundBy::kLimit);
  }

  // Writes the items of `queue` as fast as the peer takes them, and then ends the stream with the
  // queue's status. If the stream ends first, it aborts the queue. The pipe keeps the queue and the
  // stream alive, and must be the queue's only reader.
  //
  // An item may be a Message, or an absl::Cord that holds a serialized one. For any other type,
  // give a `to_message` that returns one of those. The item is kept until it has been sent, and so
  // is any Reservation that it holds.
  template <typename Item, typename ToMessage = std::identity>
  void PipeFrom(std::shared_ptr<BoundedQueue<Item>> queue, ToMessage to_message = {}) const {
    OnEnd([queue](const absl::Status& outcome) { queue->Abort(outcome); });
    queue->Watch(std::nullopt, [end = end_] { end->ExpectEnd(); });
    std::make_shared<Pipe<Item, ToMessage>>(*this, std::move(queue), std::move(to_message))->Pull();
  }

  // Delivers all that was written, and then `status`, with its payloads as details. A client cannot
  // send a status. On a client, OK tells the server that the client has finished sending, and an
  // error aborts the stream.
  void End(const absl::Status& status = absl::OkStatus()) const { end_->End(status); }

  // Ends the stream at once and drops the unsent messages, even after End. The client gets `error`.
  // If a message was on its way, it gets CANCELLED instead, since it might never read that message.
  // It never gets OK.
  void Abort(const absl::Status& error) const { end_->Abort(error); }

  // Whether the stream has ended, so that it is too late to write.
  bool ended() const { return end_->ended(); }

  // Runs `on_end` once the stream is over for any reason. It gets the status that was sent, or the
  // reason that none was. It runs on one of gRPC's threads, and never inside another method of this
  // class, so you may call those under a lock that `on_end` takes. If the stream is already over,
  // it runs at once.
  void OnEnd(absl::AnyInvocable<void(const absl::Status&) &&> on_end) const {
    end_->OnEnd(std::move(on_end));
  }

 protected:
  const internal::LastingPointer<internal::StreamEnd>& stream_end() const { return end_; }

 private:
  template <typename Item, typename ToMessage>
  class Pipe;

  internal::LastingPointer<internal::StreamEnd> end_;
  internal::StreamHold hold_;
};

// A call that is answered with a stream of `Response`.
template <typename Response>
class StreamingCall : public IncomingCall, public StreamWriter<Response> {
 public:
  StreamingCall(std::shared_ptr<internal::CallState> state,
                const std::shared_ptr<internal::StreamEnd>& end)
      : IncomingCall(std::move(state)),
        StreamWriter<Response>(end, internal::HoldForWriting(end)) {}

  // Sends the initial metadata now, and not with the first response. That tells a client that its
  // call was accepted.
  void SendInitialMetadata() const { this->stream_end()->SendInitialMetadata(); }
};

// Moves items from a queue into a stream. It stays a few messages ahead of the stream, so that the
// stream can tell when another message follows, and let them share packets. It is kept alive by its
// waiting read and by its unsent messages.
template <typename Message>
template <typename Item, typename ToMessage>
class StreamWriter<Message>::Pipe : public std::enable_shared_from_this<Pipe<Item, ToMessage>> {
 public:
  Pipe(StreamWriter writer, std::shared_ptr<BoundedQueue<Item>> queue, ToMessage to_message)
      : writer_(std::move(writer)), queue_(std::move(queue)), to_message_(std::move(to_message)) {}

  // Takes the next item from the queue. Only one read is under way, from here until its message is
  // written, which keeps the order.
  void Pull() {
    queue_->Pop({}, [self = this->shared_from_this()](absl::StatusOr<Item> item) {
      if (item.ok()) {
        self->Send(*std::move(item));
      } else {
        self->writer_.End(absl::IsOutOfRange(item.status()) ? absl::OkStatus() : item.status());
      }
    });
  }

 private:
  using Piped = std::remove_cvref_t<std::invoke_result_t<ToMessage&, const Item&>>;
  static_assert(std::same_as<Piped, Message> || std::same_as<Piped, absl::Cord>,
                "Pipe the stream's message type or absl::Cord, or pass a function that gives one.");

  static constexpr int kMostMessages = 32;
  // gRPC gathers no more than this into one write.
  static constexpr int64_t kEnoughBytes = int64_t{64} << 10U;

  void Send(Item item) {
    absl::StatusOr<absl::Cord> message =
        internal::Serialize(std::invoke(to_message_, std::as_const(item)));
    const auto bytes = static_cast<int64_t>(message.ok() ? message->size() : 0);
    Callback on_sent = [self = this->shared_from_this(), bytes, kept = std::move(item)] {
      self->Count(-1, -bytes);
    };
    if (writer_.end_->Write(std::move(message), std::move(on_sent), internal::BoundBy::kWriter))
      Count(1, bytes);
  }

  // Counts a message that was written, which ends its read, or one that was sent. A message's two
  // events may be counted in either order.
  void Count(int messages, int64_t bytes) {
    MutexLock lock(mutex_);
    unsent_messages_ += messages;
    unsent_bytes_ += bytes;
    if (reading_ && messages < 0) return;
    reading_ = unsent_messages_ < kMostMessages && unsent_bytes_ < kEnoughBytes;
    if (!reading_) return;
    lock.unlock();
    Pull();
  }

  const StreamWriter writer_;
  const std::shared_ptr<BoundedQueue<Item>> queue_;
  ToMessage to_message_;

  Mutex mutex_;
  bool reading_ ABSL_GUARDED_BY(mutex_) = true;
  int unsent_messages_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t unsent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
