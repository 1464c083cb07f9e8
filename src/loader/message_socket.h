#pragma once

#include <deque>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message_lite.h"
#include "transfer/transports/descriptor_socket.h"
#include "transfer/transports/fork_registry.h"

namespace feedline::loader {

// One end of a Unix stream socket that carries messages, and descriptors with them. Not
// thread-safe.
//
// Each end learns of the other's death from the socket's closing. So a forked process, which would
// keep it open, does not inherit it. From then on the other end's absence reads as UNAVAILABLE.
class MessageSocket {
 public:
  // Owns `fd`.
  explicit MessageSocket(int fd);
  MessageSocket(const MessageSocket&) = delete;
  MessageSocket& operator=(const MessageSocket&) = delete;
  ~MessageSocket();

  int fd() const { return fd_; }

  void Queue(const google::protobuf::MessageLite& message);
  bool has_queued() const { return !outgoing_.empty(); }

  // Sends as much as the socket takes now.
  absl::Status SendSome() { return Send(/*wait=*/false, nullptr); }

  // Blocks until everything is sent. The descriptor arrives no later than the last message.
  absl::Status SendAll(const Descriptor* descriptor = nullptr) {
    return Send(/*wait=*/true, descriptor);
  }

  // Reads what has arrived, which may be nothing unless it is to `wait`. A signal ends the wait.
  absl::Status Receive(bool wait);

  // Parses the next whole message that was read, if there is one.
  bool Pop(google::protobuf::MessageLite& message);

  std::optional<Descriptor> PopDescriptor();

 private:
  friend class ForkRegistry<MessageSocket>;

  void BeforeFork() {}
  void AfterFork(bool in_child);
  absl::Status Send(bool wait, const Descriptor* descriptor);

  int fd_;
  std::string outgoing_;
  size_t sent_ = 0;
  // The bytes from `popped_` to `received_` are unread.
  std::string incoming_;
  size_t popped_ = 0;
  size_t received_ = 0;
  std::deque<Descriptor> descriptors_;
};

}  // namespace feedline::loader
