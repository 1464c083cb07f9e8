#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "catalog/catalog.grpc.pb.h"

namespace example {

// The service that was there first. It is ordinary gRPC, and knows nothing of Feedline.
// Thread-safe.
class CatalogService final : public Catalog::Service {
 public:
  struct Entry {
    int64_t number = 0;
    std::string text;
  };
  using Shelf = std::vector<std::shared_ptr<const Entry>>;

  grpc::Status Add(grpc::ServerContext* /*context*/, const AddRequest* request,
                   AddResponse* response) override {
    std::scoped_lock lock(mutex_);
    Shelf& shelf = shelves_[request->shelf()];
    response->set_number(std::ssize(shelf));
    shelf.push_back(std::make_shared<Entry>(response->number(), request->text()));
    return grpc::Status::OK;
  }

  // As it is now. Empty if there is no such shelf.
  Shelf Browse(const std::string& name) const {
    std::scoped_lock lock(mutex_);
    const auto found = shelves_.find(name);
    return found == shelves_.end() ? Shelf() : found->second;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Shelf> shelves_;
};

}  // namespace example
