#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "feedline/method.h"

namespace feedline {
namespace internal {

class CallState;

// A shared pointer that is copied, and not emptied, when it is moved. Arguments are evaluated in
// any order, so in `F(call.deadline(), [call = std::move(call)] {})` the call may be asked for its
// deadline after it has been moved.
template <typename T>
class LastingPointer {
 public:
  explicit LastingPointer(std::shared_ptr<T> target) : target_(std::move(target)) {}
  LastingPointer(const LastingPointer&) = default;
  LastingPointer& operator=(const LastingPointer&) = default;

  T* operator->() const { return target_.get(); }

 private:
  std::shared_ptr<T> target_;
};

}  // namespace internal

// The metadata of a call. A key consists of lower-case letters, digits and "-_.". A value is
// printable ASCII, or any bytes if its key ends in "-bin".
using CallMetadata = std::multimap<std::string, std::string, std::less<>>;

// What a caller has proved about itself through its connection.
struct Authentication {
  bool uses_tls = false;
  // The names in the caller's certificate. They are verified only if the server's credentials
  // verify certificates.
  std::vector<std::string> identities;
  // All of gRPC's AuthContext, such as "x509_common_name".
  CallMetadata properties;
};

// What a server knows about an incoming call of any kind. Thread-safe. Its methods still work after
// the call is cancelled, but not after Call::Finish or Call::Fail.
class IncomingCall {
 public:
  // Signalled, on any thread, when nobody is waiting for the answer any more: the client has left,
  // its deadline has passed, or the service has closed.
  std::stop_token cancellation() const;
  bool cancelled() const { return cancellation().stop_requested(); }

  // The client's deadline, on the clock of absl::Now. It is absl::InfiniteFuture if the client set
  // none.
  absl::Time deadline() const;

  // The metadata that the client sent. The overload that takes a key returns that key's first
  // value.
  CallMetadata metadata() const;
  std::optional<std::string> metadata(std::string_view key) const;

  // The caller's address as gRPC writes it, such as "ipv4:127.0.0.1:40312". It may be empty if the
  // caller left at once.
  const std::string& peer() const;
  Authentication authentication() const;

  // Add metadata for the client. Initial metadata is sent before the first response, and trailing
  // metadata with the status. They fail if the entry is malformed or comes too late. They also fail
  // if the totals would pass 6 KiB and 2 KiB respectively, which every client accepts.
  absl::Status AddInitialMetadata(std::string_view key, std::string_view value) const;
  absl::Status AddTrailingMetadata(std::string_view key, std::string_view value) const;

 protected:
  explicit IncomingCall(std::shared_ptr<internal::CallState> state) : state_(std::move(state)) {}

 private:
  internal::LastingPointer<internal::CallState> state_;
};

// A handle through which a call gets its one response. You may move it to any thread, and keep it
// for as long as you need.
//
// The call finishes exactly once, with whichever of these comes first: Finish or Fail; the
// destruction of this handle, which answers CANCELLED; or cancellation. Whatever comes second does
// nothing. So no path leaves a client hanging.
class UntypedCall : public IncomingCall {
 public:
  explicit UntypedCall(const std::shared_ptr<internal::CallState>& state)
      : IncomingCall(state), duty_(state) {}

  // Answers the call with `error`, whose payloads reach the client as its details. If `error` is
  // OK, the client gets INTERNAL.
  void Fail(const absl::Status& error) &&;

  // Answers the call with a response that is already serialized, without copying it. The second
  // overload leaves `response` empty.
  void FinishEncoded(const absl::Cord& response) &&;
  void FinishEncoded(grpc::ByteBuffer& response) &&;

 protected:
  void FinishMessage(const google::protobuf::MessageLite& response) &&;
  void FinishMessage(const absl::Cord& response) && { std::move(*this).FinishEncoded(response); }

 private:
  // Fails the call if it is destroyed before Take.
  class Duty {
   public:
    explicit Duty(std::shared_ptr<internal::CallState> state) : state_(std::move(state)) {}
    Duty(Duty&&) noexcept = default;
    Duty& operator=(Duty other) noexcept {
      state_.swap(other.state_);
      return *this;
    }
    ~Duty() {
      if (state_ != nullptr) Drop();
    }

    // Returns the call's state the first time, and null after that.
    std::shared_ptr<internal::CallState> Take() { return std::move(state_); }

   private:
    void Drop();

    std::shared_ptr<internal::CallState> state_;
  };

  Duty duty_;
};

// A call whose response is a `Response`.
template <typename Response>
class Call : public UntypedCall {
 public:
  explicit Call(UntypedCall call) : UntypedCall(std::move(call)) {}

  void Finish(const Response& response) && { std::move(*this).FinishMessage(response); }

  void Finish(const absl::StatusOr<Response>& result) && {
    if (result.ok()) {
      std::move(*this).FinishMessage(*result);
    } else {
      std::move(*this).Fail(result.status());
    }
  }
};

}  // namespace feedline
