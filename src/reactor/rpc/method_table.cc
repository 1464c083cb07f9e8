#include "reactor/rpc/method_table.h"

#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/access/entrance.h"
#include "reactor/macros.h"
#include "reactor/rpc/stream_ends.h"
#include "reactor/trace/trace.h"

namespace feedline {

// Registers methods through the hooks that gRPC's generated code uses. Its generic service would
// treat each call as a stream, at the cost of one more trip through its thread pool.
class MethodTable::Registration final : public grpc::Service {
 public:
  void Add(const char* path, grpc::internal::RpcMethod::RpcType type,
           grpc::internal::MethodHandler* handler) {
    using grpc::internal::RpcServiceMethod;
    auto* method = new RpcServiceMethod(path, type, handler);
    method->SetServerApiType(RpcServiceMethod::ApiType::RAW_CALL_BACK);
    AddMethod(method);
  }
};

// One call's time in its handler, which Close waits out.
class MethodTable::Visit {
 public:
  explicit Visit(MethodTable& table)
      : table_(table), door_(table.door_), counted_(door_ == Door::kOpen) {
    if (!counted_) return;
    ++table_.handlers_running_;
    // Read again, since Close may have missed the count.
    door_ = table_.door_;
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (counted_ && --table_.handlers_running_ == 0 && table_.door_ == Door::kClosed)
      table_.handlers_running_.notify_all();
  }

  // Not signalled before this visit ends.
  std::stop_token closing() const {
    return door_ == Door::kOpen ? table_.closing_.get_token() : std::stop_token();
  }

  absl::Status Admit(grpc::CallbackServerContext& context) const {
    if (door_ == Door::kShut)
      return absl::UnavailableError("The service has not started yet. Try again.");
    if (door_ == Door::kClosed) return absl::UnavailableError("The service has stopped.");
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
    if (table_.entrance_->has_strangers()) table_.entrance_->Welcome(context.peer());
    return absl::OkStatus();
  }

 private:
  MethodTable& table_;
  Door door_;
  const bool counted_;
};

MethodTable::MethodTable() : registration_(std::make_unique<Registration>()) {}

MethodTable::~MethodTable() = default;

void MethodTable::Follow(Rules rules) {
  rules_ = std::move(rules);
  if (rules_.starts_shut) door_ = Door::kShut;
}

void MethodTable::AddUnary(const char* path, size_t max_request_bytes, MessageTypes types,
                           Service::BytesHandler handler) {
  using grpc::ByteBuffer;
  if (IsLeftOut(path)) return;
  ServedMethod* served = &served_.emplace_back(path, types);
  registration_->Add(
      path, grpc::internal::RpcMethod::NORMAL_RPC,
      new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
          [this, path, served, max_request_bytes, handler = std::move(handler)](
              grpc::CallbackServerContext* context, const ByteBuffer* request,
              ByteBuffer* response) {
            const Span span(path);
            const Visit visit(*this);
            auto [call, reactor] =
                UntypedCall::Begin(response, visit.closing(), measures_ ? served : nullptr);
            if (const absl::Status admitted = visit.Admit(*context); !admitted.ok()) {
              std::move(call).Fail(admitted);
            } else if (request->Length() > max_request_bytes) {
              std::move(call).Fail(absl::InvalidArgumentError(
                  absl::StrCat("The request takes ", request->Length(), " bytes, but ", path,
                               " accepts at most ", max_request_bytes, ". Send less at once.")));
            } else {
              handler(*request, std::move(call), [context] { return context->peer(); });
            }
            return reactor;
          }));
}

void MethodTable::AddStream(const char* path, std::function<void(Stream, PeerLookup)> handler,
                            MessageTypes types) {
  using grpc::ByteBuffer;
  if (IsLeftOut(path)) return;
  served_.emplace_back(path, types, /*streams=*/true);
  registration_->Add(
      path, grpc::internal::RpcMethod::BIDI_STREAMING,
      new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
          [this, handler = std::move(handler)](grpc::CallbackServerContext* context) {
            const Visit visit(*this);
            auto [stream, reactor] = StreamEnds::Accept(*context, visit.closing());
            if (const absl::Status admitted = visit.Admit(*context); admitted.ok()) {
              handler(std::move(stream), [context] { return context->peer(); });
            } else {
              stream.End(admitted);
            }
            return reactor;
          }));
}

grpc::Service* MethodTable::grpc_service() { return registration_.get(); }

void MethodTable::Open() {
  Door shut = Door::kShut;
  door_.compare_exchange_strong(shut, Door::kOpen);
}

void MethodTable::Close() {
  door_ = Door::kClosed;
  while (const int running = handlers_running_) handlers_running_.wait(running);
  closing_.request_stop();
}

bool MethodTable::IsLeftOut(std::string_view path) const {
  return std::ranges::any_of(rules_.left_out,
                             [path](std::string_view start) { return path.starts_with(start); });
}

}  // namespace feedline
