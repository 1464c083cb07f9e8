#include "reactor/compat/grpc_internals.h"

#include <vector>

namespace feedline::grpc_internals {

using MethodList = std::vector<std::unique_ptr<grpc::internal::RpcServiceMethod>>;

MethodList& MethodsOf(grpc::Service& service);

// An explicit instantiation may name a private member.
template <MethodList grpc::Service::* kMethods>
struct MethodListAccess {
  friend MethodList& MethodsOf(grpc::Service& service) { return service.*kMethods; }
};
template struct MethodListAccess<&grpc::Service::methods_>;

namespace {

void Install(RawHandler handler, grpc::internal::RpcServiceMethod& method) {
  method.SetMethodType(handler.type);
  method.SetHandler(handler.handler.release());
  method.SetServerApiType(grpc::internal::RpcServiceMethod::ApiType::RAW_CALL_BACK);
}

grpc::internal::RpcServiceMethod* FindMethod(grpc::Service& service, std::string_view path) {
  for (const auto& method : MethodsOf(service)) {
    // A method that was left to the generic service is null.
    if (method != nullptr && method->name() == path) return method.get();
  }
  return nullptr;
}

}  // namespace

void RawService::Add(const char* path, RawHandler handler) {
  auto* method = new grpc::internal::RpcServiceMethod(path, handler.type, nullptr);
  AddMethod(method);
  Install(std::move(handler), *method);
}

std::optional<MethodKind> KindOfMethod(grpc::Service& service, std::string_view path) {
  const grpc::internal::RpcServiceMethod* method = FindMethod(service, path);
  if (method == nullptr) return std::nullopt;
  switch (method->method_type()) {
    case RawHandler::Type::NORMAL_RPC:
      return MethodKind::kUnary;
    case RawHandler::Type::CLIENT_STREAMING:
      return MethodKind::kClientStreaming;
    case RawHandler::Type::SERVER_STREAMING:
      return MethodKind::kServerStreaming;
    case RawHandler::Type::BIDI_STREAMING:
      break;
  }
  return MethodKind::kBidiStreaming;
}

void ReplaceHandler(grpc::Service& service, std::string_view path, RawHandler handler) {
  Install(std::move(handler), *FindMethod(service, path));
}

}  // namespace feedline::grpc_internals
