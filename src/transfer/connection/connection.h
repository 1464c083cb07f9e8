#pragma once

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "feedline/callback.h"
#include "feedline/wire/stream.pb.h"

namespace feedline {

// One end of a two-way link between a reader and a worker. It only moves messages: each arrives
// once and in order, until the connection ends or breaks. Credit, numbering and resuming belong to
// the stream protocol above it. A frame's payload is a Cord of borrowed memory, so a connection can
// send it without a copy.
//
// Thread-safe. Callbacks run on any thread, and must not block. Destroying an end breaks the
// connection.
template <typename Incoming, typename Outgoing>
class Connection {
 public:
  // Gets a message, or the reason that there will be no more. A reader gets OUT_OF_RANGE if the
  // worker ended the connection with OK.
  using OnMessage = absl::AnyInvocable<void(absl::StatusOr<Incoming>) &&>;

  virtual ~Connection() = default;

  // Waits for one message. Only one Read may be under way, which limits how fast the peer can send.
  virtual void Read(OnMessage on_message) = 0;

  // Queues a message. `on_sent`, which may be null, runs when the message has left the queue, and
  // is destroyed unrun if the connection ends first.
  virtual void Write(Outgoing message, Callback on_sent) = 0;

  // Ends the connection, and may drop the queued messages. Only a worker's `status` reaches the
  // peer.
  virtual void End(const absl::Status& status) = 0;
};

// The worker's end, and the reader's.
using ConnectionToReader = Connection<wire::StreamRequest, wire::StreamResponse>;
using ConnectionToWorker = Connection<wire::StreamResponse, wire::StreamRequest>;

}  // namespace feedline
