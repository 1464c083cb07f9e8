#include "feedline/service.h"

#include "reactor/rpc/method_table.h"

namespace feedline {

Service::Service() : table_(std::make_unique<MethodTable>()) {}

Service::~Service() = default;

grpc::Service* Service::grpc_service() { return table_->grpc_service(); }

void Service::Close() { table_->Close(); }

void Service::Add(internal::BoundMethod method) { table_->Add(std::move(method)); }

absl::Status Service::Replace(grpc::Service& generated, internal::BoundMethod method) {
  return table_->Replace(generated, std::move(method));
}

}  // namespace feedline
