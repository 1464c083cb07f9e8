#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "feedline/call.h"
#include "feedline/callback.h"
#include "feedline/mutex.h"

namespace grpc {
class CallbackServerContext;
}  // namespace grpc

namespace feedline::internal {

// The state behind an IncomingCall, which the reactors of all kinds of method share. It outlives
// gRPC's context. It reads most of that context only when asked, so a call pays little for what it
// does not use. Thread-safe.
class CallState {
 public:
  virtual ~CallState() = default;

  // Whichever of these three comes first finishes the call. `response` is a valid buffer.
  virtual void Answer(grpc::ByteBuffer& response) = 0;
  virtual void Fail(const absl::Status& error) = 0;
  virtual void Cancel() = 0;

  // Has `closing` cancel the call.
  static void CancelOn(const std::stop_token& closing, const std::shared_ptr<CallState>& call);

  // As in IncomingCall.
  std::stop_token cancellation() const { return cancellation_.get_token(); }
  absl::Time deadline() const;
  CallMetadata metadata() const;
  const std::string& peer() const { return peer_; }
  Authentication authentication() const;
  absl::Status AddInitialMetadata(std::string_view key, std::string_view value);
  absl::Status AddTrailingMetadata(std::string_view key, std::string_view value);

 protected:
  explicit CallState(grpc::CallbackServerContext& context);

  void SignalCancellation() { cancellation_.request_stop(); }

  // These must come before gRPC reads the metadata. They return false if it was sealed already.
  bool SealInitialMetadata();
  bool SealAllMetadata();

  // Call it from OnDone, after which gRPC's context is gone. If `remember` is set, it first copies
  // whatever a handle may still ask for.
  void LeaveContext(bool remember);

 private:
  struct Remembered {
    absl::Time deadline = absl::InfiniteFuture();
    CallMetadata metadata;
    Authentication authentication;
  };

  // Of the initial or the trailing metadata.
  struct Allowance {
    absl::Status Spend(std::string_view key, std::string_view value);

    const char* name;
    size_t max_bytes;
    size_t bytes = 0;
    bool sealed = false;
  };

  template <typename T>
  T Look(T (*read)(const grpc::CallbackServerContext&), T Remembered::* copy) const;

  // A copy of the peer's address, since gRPC forgets that as soon as the call is cancelled.
  const std::string peer_;
  std::stop_source cancellation_;
  std::optional<std::stop_callback<Callback>> on_closing_;

  mutable Mutex mutex_;
  grpc::CallbackServerContext* context_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<const Remembered> remembered_ ABSL_GUARDED_BY(mutex_);
  // The limits on initial and trailing metadata. Clients begin to refuse either at 8 KiB, and the
  // status takes up most of the trailing part.
  Allowance initial_ ABSL_GUARDED_BY(mutex_) = {"initial", size_t{6} << 10U};
  Allowance trailing_ ABSL_GUARDED_BY(mutex_) = {"trailing", size_t{2} << 10U};
};

}  // namespace feedline::internal
