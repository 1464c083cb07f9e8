#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "reactor/access/gate.h"
#include "reactor/net/address.h"

namespace httplib {
class Server;
}  // namespace httplib

namespace feedline {

// Answers GET requests on threads of its own, to those whom the main port admits.
class HttpServer {
 public:
  struct Route {
    std::string content_type;
    // It may block for a few seconds. An error is sent as text, with the status 503.
    std::function<absl::StatusOr<std::string>()> body;
  };
  using Routes = std::map<std::string, Route>;

  // Each has a thread, so none waits for another. One more is closed at once.
  static constexpr size_t kMaxConnections = 256;

  // The host of `address` is an IP address, and its port may be 0. `gate` must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(HostPort address, Gate& gate,
                                                           Routes routes);
  // Cuts the connections, and waits for the routes that are running.
  ~HttpServer();

  // Without a path.
  const std::string& url() const { return url_; }

 private:
  HttpServer();

  std::unique_ptr<httplib::Server> server_;
  HostPort address_;
  std::string url_;
  std::thread listener_;
};

// Undoes a URL's %XX escapes. It is here because only this file's source compiles httplib.
std::string PercentDecode(const std::string& text);

}  // namespace feedline
