#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "feedline/call.h"
#include "feedline/method.h"
#include "feedline/stream.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace grpc {
class Service;
}  // namespace grpc

namespace feedline {

// The implementation of a Service, which is not part of the API.
class MethodTable;

namespace internal {

struct AcceptedStream {
  std::shared_ptr<CallState> call;
  std::shared_ptr<StreamEnd> end;
  // The one request of a server-streaming method.
  absl::Cord request;
};

// A method together with its handler, which takes and gives serialized messages.
struct BoundMethod {
  // Returns a message type's descriptor, or is null for raw bytes. It is a function because
  // descriptors are built lazily.
  using Describe = const google::protobuf::Descriptor* (*)();
  using UnaryHandler = std::function<void(const grpc::ByteBuffer&, UntypedCall)>;
  using StreamHandler = std::function<void(const AcceptedStream&)>;

  const char* path;
  MethodKind kind;
  Describe request_type;
  Describe response_type;
  size_t max_request_bytes;
  StreamLimits limits;
  std::variant<UnaryHandler, StreamHandler> handler;
};

template <typename Message>
constexpr BoundMethod::Describe DescriptorOf() {
  if constexpr (requires { Message::descriptor(); }) {
    return Message::descriptor;
  } else {
    return nullptr;
  }
}

template <typename Request, typename Response, typename Handler>
BoundMethod Bind(Method<Request, Response> method, Handler handler) {
  auto serve = [handler = std::move(handler)](const grpc::ByteBuffer& bytes, UntypedCall call) {
    Request request;
    if (const absl::Status parsed = Parse(bytes, request); !parsed.ok()) {
      std::move(call).Fail(parsed);
      return;
    }
    handler(std::move(request), Call<Response>(std::move(call)));
  };
  return {method.path,
          MethodKind::kUnary,
          DescriptorOf<Request>(),
          DescriptorOf<Response>(),
          method.max_request_bytes,
          {},
          BoundMethod::UnaryHandler(std::move(serve))};
}

template <typename Request, typename Response, MethodKind kKind, typename Handler>
BoundMethod Bind(StreamingMethod<Request, Response, kKind> method, Handler handler) {
  auto serve = [handler = std::move(handler)](const AcceptedStream& stream) {
    if constexpr (kKind == MethodKind::kClientStreaming) {
      handler(StreamReader<Request>(stream.end, nullptr), Call<Response>(UntypedCall(stream.call)));
    } else if constexpr (kKind == MethodKind::kBidiStreaming) {
      handler(StreamReader<Request>(stream.end, nullptr),
              StreamingCall<Response>(stream.call, stream.end));
    } else if (absl::StatusOr<Request> request = ParseAs<Request>(stream.request); request.ok()) {
      handler(*std::move(request), StreamingCall<Response>(stream.call, stream.end));
    } else {
      stream.end->End(request.status());
    }
  };
  return {method.path,
          kKind,
          DescriptorOf<Request>(),
          DescriptorOf<Response>(),
          method.max_request_bytes,
          method.limits,
          BoundMethod::StreamHandler(std::move(serve))};
}

}  // namespace internal

// A gRPC service whose methods are all callback reactors, so that a waiting call holds no thread.
// Add the methods before the gRPC server is built. It must outlive that server.
class Service {
 public:
  Service();
  ~Service();

  // What `handler` takes depends on the kind of method:
  //
  //   Method                 (Request,               Call<Response>)
  //   ClientStreamingMethod  (StreamReader<Request>, Call<Response>)
  //   ServerStreamingMethod  (Request,               StreamingCall<Response>)
  //   BidiStreamingMethod    (StreamReader<Request>, StreamingCall<Response>)
  //
  // It runs on one of gRPC's threads, concurrently with others, and must not block. A request that
  // does not parse is refused before it gets there.
  template <typename AnyMethod, typename Handler>
  void Handle(AnyMethod method, Handler handler) {
    Add(internal::Bind(method, std::move(handler)));
  }

  // Like Handle, but takes the method over from `generated`, whose other methods stay as they are.
  // Register `generated` with the builder as before. Fails if it has no method of that path and
  // kind.
  template <typename AnyMethod, typename Handler>
  absl::Status TakeOver(grpc::Service& generated, AnyMethod method, Handler handler) {
    return Replace(generated, internal::Bind(method, std::move(handler)));
  }

  // Returns the service to pass to grpc::ServerBuilder::RegisterService. It has the methods that
  // were given to Handle.
  grpc::Service* grpc_service();

  // Refuses later calls with UNAVAILABLE, and waits for the handlers that are running. It then
  // cancels all open calls and streams, even those that are still delivering after End. The gRPC
  // server may keep running. Thread-safe, but do not call it from a handler.
  void Close();

 private:
  friend class MethodTable;

  void Add(internal::BoundMethod method);
  absl::Status Replace(grpc::Service& generated, internal::BoundMethod method);

  const std::unique_ptr<MethodTable> table_;
};

}  // namespace feedline
