#include "reactor/rpc/method_table.h"

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/access/entrance.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/macros.h"
#include "reactor/rpc/stream_ends.h"
#include "reactor/trace/trace.h"

namespace feedline {

class MethodTable::Registration final : public grpc_internals::RawService {};

// Lives while one call is in its handler. Close waits until none is left.
class MethodTable::RunningHandler {
 public:
  explicit RunningHandler(MethodTable& table)
      : table_(table), state_(table.state_), counted_(state_ == State::kOpen) {
    if (!counted_) return;
    ++table_.handlers_running_;
    // Read again, since Close may have missed the count.
    state_ = table_.state_;
  }
  RunningHandler(const RunningHandler&) = delete;
  RunningHandler& operator=(const RunningHandler&) = delete;
  ~RunningHandler() {
    if (counted_ && --table_.handlers_running_ == 0 && table_.state_ == State::kClosed)
      table_.handlers_running_.notify_all();
  }

  // The token is not signalled before this object is destroyed.
  std::stop_token closing() const {
    return state_ == State::kOpen ? table_.closing_.get_token() : std::stop_token();
  }

  absl::Status Admit(grpc::CallbackServerContext& context) const {
    if (state_ == State::kNotOpenYet)
      return absl::UnavailableError("The service has not started yet. Try again.");
    if (state_ == State::kClosed) return absl::UnavailableError("The service has stopped.");
    if (table_.rules_.gate == nullptr) return absl::OkStatus();
    Gate& gate = table_.gate();
    const auto find = [&context](const char* key) {
      const auto found = context.client_metadata().find(key);
      if (found == context.client_metadata().end()) return std::string_view();
      return std::string_view(found->second.data(), found->second.size());
    };
    if (table_.rules_.checks_connections) {
      FL_RETURN_IF_ERROR(gate.credentials().AdmitConnection(context));
      return gate.Admit(gate.Judge(context), find);
    }
    if (gate.reads_metadata()) FL_RETURN_IF_ERROR(gate.Admit(Gate::Verdict::kAdmitted, find));
    if (table_.entrance_->has_unverified()) table_.entrance_->MarkVerified(context.peer());
    return absl::OkStatus();
  }

 private:
  MethodTable& table_;
  State state_;
  const bool counted_;
};

MethodTable::MethodTable() : registration_(std::make_unique<Registration>()) {}

MethodTable::~MethodTable() = default;

void MethodTable::Follow(Rules rules) {
  rules_ = std::move(rules);
  if (rules_.starts_shut) state_ = State::kNotOpenYet;
}

void MethodTable::AddUnary(const char* path, size_t max_request_bytes, MessageTypes types,
                           Service::BytesHandler handler) {
  using grpc::ByteBuffer;
  if (IsLeftOut(path)) return;
  ServedMethod* served = &served_.emplace_back(path, types);
  registration_->AddUnary(
      path,
      [this, path, served, max_request_bytes, handler = std::move(handler)](
          grpc::CallbackServerContext* context, const ByteBuffer* request, ByteBuffer* response) {
        const Span span(path);
        const RunningHandler running(*this);
        auto [call, reactor] =
            UntypedCall::Begin(response, running.closing(), measures_ ? served : nullptr);
        if (const absl::Status admitted = running.Admit(*context); !admitted.ok()) {
          std::move(call).Fail(admitted);
        } else if (request->Length() > max_request_bytes) {
          std::move(call).Fail(absl::InvalidArgumentError(
              absl::StrCat("The request takes ", request->Length(), " bytes, but ", path,
                           " accepts at most ", max_request_bytes, ". Send less at once.")));
        } else {
          handler(*request, std::move(call), [context] { return context->peer(); });
        }
        return reactor;
      });
}

void MethodTable::AddStream(const char* path, std::function<void(Stream, PeerLookup)> handler,
                            MessageTypes types) {
  if (IsLeftOut(path)) return;
  served_.emplace_back(path, types, /*streams=*/true);
  registration_->AddStream(
      path, [this, handler = std::move(handler)](grpc::CallbackServerContext* context) {
        const RunningHandler running(*this);
        auto [stream, reactor] = StreamEnds::Accept(*context, running.closing());
        if (const absl::Status admitted = running.Admit(*context); admitted.ok()) {
          handler(std::move(stream), [context] { return context->peer(); });
        } else {
          stream.End(admitted);
        }
        return reactor;
      });
}

grpc::Service* MethodTable::grpc_service() { return registration_.get(); }

void MethodTable::Open() {
  State before = State::kNotOpenYet;
  state_.compare_exchange_strong(before, State::kOpen);
}

void MethodTable::Close() {
  state_ = State::kClosed;
  while (const int running = handlers_running_) handlers_running_.wait(running);
  closing_.request_stop();
}

bool MethodTable::IsLeftOut(std::string_view path) const {
  return std::ranges::any_of(rules_.left_out,
                             [path](std::string_view start) { return path.starts_with(start); });
}

}  // namespace feedline
