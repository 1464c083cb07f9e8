#pragma once

#include <grpc/credentials.h>
#include <grpc/grpc_security.h>
#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "feedline/method.h"

// Every use that Feedline makes of gRPC's private parts, each with its reason.
// test/reactor/compat/grpc_internals_test.cc checks the assumptions that the compiler cannot.
namespace feedline::grpc_internals {

// gRPC reports some broken connections as UNKNOWN, and only this text tells them from the errors of
// a handler.
inline constexpr std::string_view kBrokenStreamText = "Stream removed";

// gRPC reports every failure to connect as UNAVAILABLE, and only these texts tell that TLS failed.
inline constexpr std::array<std::string_view, 2> kTlsMismatchTexts = {"SSL_ERROR_SSL",
                                                                      "is not in peer certificate"};

// A ping that has no answer after a minute closes its connection, whatever the keepalive time-out
// is. No public channel argument changes that.
inline constexpr const char* kPingTimeoutMsArgument = "grpc.http2.ping_timeout_ms";

// Serves a method in bytes, through the hooks that gRPC's generated code uses. The public generic
// service would treat each call as a stream, at the cost of one more trip through the thread pool.
struct RawHandler {
  using Bytes = grpc::ByteBuffer;
  using Type = grpc::internal::RpcMethod::RpcType;

  static RawHandler Unary(auto serve) {
    return {Type::NORMAL_RPC,
            std::make_unique<grpc::internal::CallbackUnaryHandler<Bytes, Bytes>>(std::move(serve))};
  }

  // For every kind of stream, since the wire is the same for all.
  static RawHandler Streaming(auto serve) {
    return {Type::BIDI_STREAMING,
            std::make_unique<grpc::internal::CallbackBidiHandler<Bytes, Bytes>>(std::move(serve))};
  }

  Type type;
  std::unique_ptr<grpc::internal::MethodHandler> handler;
};

class RawService : public grpc::Service {
 public:
  void Add(const char* path, RawHandler handler);
};

// These two find a method of a generated service by its path. The hooks that generated code uses
// take the method's index in the .proto file, and cannot tell whether that is the right method.
// Call the second only for a method that the first has found.
std::optional<MethodKind> KindOfMethod(grpc::Service& service, std::string_view path);
void ReplaceHandler(grpc::Service& service, std::string_view path, RawHandler handler);

// The base of a reactor whose reactions never block, so that gRPC need not move to another thread
// to run them. gRPC grants that publicly only to its default reactor, which has no OnCancel.
class NonBlockingReactor : public grpc::ServerUnaryReactor {
  bool InternalInlineable() final { return true; }
};

// Has `processor` decide on the headers of each call. The public SetAuthMetadataProcessor aborts
// the process if the credentials have no TLS.
inline void SetHeaderProcessor(grpc::ServerCredentials& credentials,
                               grpc_auth_metadata_processor processor) {
  struct Access : grpc::ServerCredentials {
    using ServerCredentials::c_creds;
  };
  grpc_server_credentials_set_auth_metadata_processor((credentials.*&Access::c_creds)(), processor);
}

// Returns one object for all the calls on a connection, or null. The public auth_context() makes a
// new wrapper for each call, and a later connection may have the same peer().
inline std::shared_ptr<const void> ConnectionOf(grpc::CallbackServerContext& context) {
  return {grpc_call_auth_context(context.c_call()), grpc_auth_context_release};
}

// Whether a read failed because its call broke, and not because the client had finished sending.
// IsCancelled is still false when gRPC itself refused the message, as for its size. By then it has
// forgotten the call's peer, which it does on every cancellation.
inline bool HasBroken(const grpc::CallbackServerContext& context, std::string_view first_peer) {
  return context.IsCancelled() || context.peer() != first_peer;
}

// Drops every setting of a builder that has one port, and reports `port` to whoever added that one.
// TensorFlow's server always adds a port on every interface, and a builder cannot remove a port.
inline void ResetBuilder(grpc::ServerBuilder& builder, int port) {
  struct Access : grpc::ServerBuilder {
    using ServerBuilder::ports;
  };
  *(builder.*&Access::ports)().front().selected_port = port;
  std::destroy_at(&builder);
  std::construct_at(&builder);
}

}  // namespace feedline::grpc_internals
