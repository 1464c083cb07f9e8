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

// What the reactors of all kinds of method share: the inside of an IncomingCall. It outlives gRPC's
// context, and reads most of that only when asked, so a call pays little for what it does not use.
// Thread-safe.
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

  // For OnDone, after which the context is gone. If `remember`, it copies what may yet be asked.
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

  // gRPC forgets it as soon as the call is cancelled.
  const std::string peer_;
  std::stop_source cancellation_;
  std::optional<std::stop_callback<Callback>> on_closing_;

  mutable Mutex mutex_;
  grpc::CallbackServerContext* context_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<const Remembered> remembered_ ABSL_GUARDED_BY(mutex_);
  // Clients begin to refuse either at 8 KiB, and the status takes most of the second.
  Allowance initial_ ABSL_GUARDED_BY(mutex_) = {"initial", size_t{6} << 10U};
  Allowance trailing_ ABSL_GUARDED_BY(mutex_) = {"trailing", size_t{2} << 10U};
};

}  // namespace feedline::internal
