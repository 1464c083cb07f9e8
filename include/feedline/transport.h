#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace feedline {

// A way to carry elements' bytes from a worker to a reader.
//
// Every reader has a gRPC stream to the worker, which takes care of admission, numbering, credit,
// acknowledgement and resuming. A transport only moves the payloads, and has the stream pass small
// opaque messages between its two ends. Each connection gets a new pair of ends.
//
// Both ends must be thread-safe, and must not wait for each other.
class Transport {
 public:
  // The worker's end.
  class Sender {
   public:
    virtual ~Sender() = default;

    // For Receiver::OnGreeting.
    virtual std::string Greeting() { return ""; }

    // Returns what Receiver::Receive needs to find the payload, or nullopt to leave this one to the
    // stream. Called only after the receiver has accepted the greeting, for one payload at a time.
    virtual std::optional<std::string> Send(const absl::Cord& payload) = 0;

    // Gets each of Receiver::TakeNote's results. An error ends the connection.
    virtual absl::Status OnNote(std::string_view /*note*/) { return absl::OkStatus(); }

    // Called every few seconds while it has bytes reserved, on a thread that may block. Frees
    // memory that has lain unused, and returns how many of those bytes are to count no longer.
    virtual size_t Trim() { return 0; }
  };

  // The reader's end.
  class Receiver {
   public:
    virtual ~Receiver() = default;

    // For NewSender.
    virtual std::string Request() { return ""; }

    virtual absl::Status OnGreeting(std::string_view /*greeting*/) { return absl::OkStatus(); }

    // Returns the payload, in memory that the reader may change, and keep for as long as it likes.
    virtual absl::StatusOr<absl::Cord> Receive(std::string_view locator) = 0;

    // Asked whenever the reader acknowledges. Empty means that there is nothing to say.
    virtual std::string TakeNote() { return ""; }
  };

  // Counts bytes against the worker's memory limit until Trim gives them back or the sender
  // goes. Returns false if they do not fit.
  using Reserve = std::function<bool(size_t bytes)>;

  virtual ~Transport() = default;

  // An error from either says why the transport cannot serve this connection.
  virtual absl::StatusOr<std::unique_ptr<Sender>> NewSender(std::string_view request,
                                                            Reserve reserve) = 0;
  virtual absl::StatusOr<std::unique_ptr<Receiver>> NewReceiver() = 0;
};

// Makes a transport available to this process's workers and readers, which choose it by
// ReadOptions::transport. `name` is lower case. "auto", "unary", "stream" and "shm" are taken.
absl::Status RegisterTransport(const std::string& name,
                               const std::shared_ptr<Transport>& transport);

}  // namespace feedline
