#pragma once

#include <grpcpp/server.h>

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "catalog/catalog.h"
#include "feedline/worker.h"

namespace example {

// Serves the catalog and a Feedline worker on one loopback port.
class CatalogServer {
 public:
  ~CatalogServer();

  // Returns once the worker has registered. Port 0 is any free one. Call it once.
  absl::Status Start(int port, const std::string& dispatcher_address);

  int port() const { return port_; }

 private:
  const std::shared_ptr<CatalogService> catalog_ = std::make_shared<CatalogService>();
  int port_ = 0;
  // Like any service, it must outlive the gRPC server.
  std::unique_ptr<feedline::WorkerServer> worker_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace example
