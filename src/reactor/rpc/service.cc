#include "feedline/service.h"

#include "reactor/rpc/codec.h"
#include "reactor/rpc/method_table.h"

namespace feedline {

Service::Service() : table_(std::make_unique<MethodTable>()) {}

Service::~Service() = default;

void Service::HandleStream(const char* path, std::function<void(Stream, PeerLookup)> handler) {
  table_->AddStream(path, std::move(handler), {});
}

grpc::Service* Service::grpc_service() { return table_->grpc_service(); }

void Service::Close() { table_->Close(); }

absl::Status Service::ParseRequest(const grpc::ByteBuffer& bytes,
                                   google::protobuf::MessageLite& request) {
  return Parse(bytes, request);
}

void Service::HandleBytes(const char* path, size_t max_request_bytes, Describe request,
                          Describe response, BytesHandler handler) {
  table_->AddUnary(path, max_request_bytes, {request, response}, std::move(handler));
}

}  // namespace feedline
