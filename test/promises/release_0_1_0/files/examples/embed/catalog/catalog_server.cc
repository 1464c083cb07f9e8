#include "catalog/catalog_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <utility>

#include "catalog/catalog_engine.h"

namespace example {

absl::Status CatalogServer::Start(int port, const std::string& dispatcher_address) {
  const std::string address = "127.0.0.1:" + std::to_string(port);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port_);
  builder.RegisterService(catalog_.get());

  auto worker = feedline::NewWorkerServer(
      {.dispatcher_address = dispatcher_address, .host = "127.0.0.1", .drain_timeout_ms = 5000},
      {.engine = std::make_shared<CatalogEngine>(catalog_),
       .grpc = feedline::HostServer{.builder = &builder, .port = &port_}});
  if (!worker.ok()) return worker.status();
  worker_ = *std::move(worker);

  server_ = builder.BuildAndStart();
  if (server_ == nullptr) return absl::UnavailableError("Cannot listen on " + address);
  return worker_->Start();
}

CatalogServer::~CatalogServer() {
  if (server_ == nullptr) return;
  // Trainers take what the worker holds, and the dispatcher hears that it has left.
  worker_->Drain();
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

}  // namespace example
