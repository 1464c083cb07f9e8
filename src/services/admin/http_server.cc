#include "services/admin/http_server.h"

#include <cerrno>

#include "reactor/access/entrance.h"

// httplib's constructor would ignore SIGPIPE for the whole process, which is for the host to
// decide. So httplib is made to call this in place of the C library's function. Our threads block
// that signal instead.
namespace httplib {
static void signal(int /*number*/, void (* /*handler*/)(int)) {}

// httplib also calls this in place of the C library's function. After most failures to accept, it
// would close the port for good, but it retries the error that this reports.
static int accept4(int listener, std::nullptr_t /*caller*/, std::nullptr_t /*size*/, int flags) {
  const int fd = feedline::AcceptOrPause(listener, nullptr, flags);
  if (fd < 0) errno = EAGAIN;
  return fd;
}
}  // namespace httplib

// httplib's default is 5, with which a burst of probes would wait for TCP to try again.
#define CPPHTTPLIB_LISTEN_BACKLOG 256
// Headers are read before the caller is judged, and each may take 8 KiB.
#define CPPHTTPLIB_HEADER_MAX_COUNT 48
#include <httplib.h>

#include <chrono>
#include <csignal>
#include <list>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "feedline/blocking_pool.h"
#include "feedline/mutex.h"
#include "reactor/loop/thread_name.h"

namespace feedline {
namespace {

constexpr const char* kPlainText = "text/plain; charset=utf-8";

std::unique_ptr<httplib::Server> NewHttplibServer(const Credentials& credentials) {
  if (!credentials.uses_tls()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>([&credentials](httplib::tls::ctx_t context) {
    return credentials.ConfigureTls(static_cast<SSL_CTX*>(context));
  });
}

// The threads that this one starts inherit it.
void BlockSigpipe() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// Replaces httplib's pool, which can queue a probe behind clients that send nothing.
//
// httplib's time-outs apply to each read, so a client that sends slowly can stay for any time.
// httplib does not say which socket belongs to which client. So if such clients help to fill the
// server, all connections are cut.
class HttpConnections final : public httplib::TaskQueue {
 public:
  explicit HttpConnections(HostPort address) : address_(std::move(address)) {}

  bool enqueue(std::function<void()> serve) override {
    const auto now = std::chrono::steady_clock::now();
    MutexLock lock(mutex_);
    if (accepted_at_.size() == HttpServer::kMaxConnections) {
      if (now - accepted_at_.front() > kLongestStay) CutConnections(address_);
      return false;
    }
    pool_.Run(
        [this, serve = std::move(serve), entry = accepted_at_.insert(accepted_at_.end(), now)] {
          serve();
          MutexLock leaving(mutex_);
          accepted_at_.erase(entry);
        });
    return true;
  }

  void shutdown() override { pool_.Stop(absl::InfiniteDuration()); }

 private:
  // Longer than a route blocks.
  static constexpr std::chrono::seconds kLongestStay{5};

  const HostPort address_;
  Mutex mutex_;
  // Of those that are open, oldest first.
  std::list<std::chrono::steady_clock::time_point> accepted_at_ ABSL_GUARDED_BY(mutex_);
  BlockingPool pool_{{.name = "fl-http", .max_threads = HttpServer::kMaxConnections}};
};

void Respond(Gate& gate, const HttpServer::Routes& routes, const httplib::Request& request,
             httplib::Response& response) {
  const auto refuse = [&response](int status, std::string_view why) {
    response.status = status;
    response.set_content(absl::StrCat(why, "\n"), kPlainText);
  };
  const auto route = routes.find(request.path);
  const Endpoint caller{Ip::Parse(request.remote_addr).value_or(Ip()), request.remote_port};
  const Endpoint server{Ip::Parse(request.local_addr).value_or(Ip()), request.local_port};
  // A caller that has gone has no address.
  const Gate::Verdict verdict =
      caller.ip == Ip() ? Gate::Verdict::kTryAgain : gate.Judge(caller, server);
  if (verdict != Gate::Verdict::kAdmitted) {
    refuse(verdict == Gate::Verdict::kTryAgain ? httplib::ServiceUnavailable_503
                                               : httplib::Forbidden_403,
           gate.Explain(verdict).message());
  } else if (!gate.AnswersTo(request.get_header_value("Host"), server.ip)) {
    refuse(httplib::Forbidden_403,
           "On loopback, the server answers only to this machine's names. Use localhost.");
  } else if (!gate.credentials().AdmitsHttp(request.get_header_value("Authorization"))) {
    response.set_header("WWW-Authenticate", "Basic realm=\"Feedline\"");
    refuse(
        httplib::Unauthorized_401,
        "Send the server's token as a bearer token, or as the password of any user. It is in the "
        "file that the server's --token_file names, or in 'viewer-token' in its credentials "
        "folder.");
  } else if (request.method != "GET" && request.method != "HEAD") {
    response.set_header("Allow", "GET, HEAD");
    refuse(httplib::MethodNotAllowed_405, "Nothing here can be changed. Use GET.");
  } else if (route == routes.end()) {
    const auto path = [](std::string* text, const auto& entry) { *text += entry.first; };
    refuse(httplib::NotFound_404,
           absl::StrCat("There is no such page. Try ", absl::StrJoin(routes, " ", path)));
  } else if (absl::StatusOr<std::string> body = route->second.body(); body.ok()) {
    response.set_content(*std::move(body), route->second.content_type);
  } else {
    refuse(httplib::ServiceUnavailable_503, body.status().message());
  }
}

}  // namespace

HttpServer::HttpServer() = default;

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HostPort address, Gate& gate,
                                                              Routes routes) {
  const Credentials& credentials = gate.credentials();
  if (const absl::Status free = CheckBindable(address); !free.ok())
    return absl::Status(free.code(),
                        absl::StrCat("http_port is ", address.port, ". ", free.message()));
  std::unique_ptr<HttpServer> http(new HttpServer());
  httplib::Server& server = *(http->server_ = NewHttplibServer(credentials));
  const char* scheme = credentials.uses_tls() ? "https://" : "http://";
  // By default a second server could share the port unnoticed.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  // A connection that is kept would hold a thread.
  server.set_keep_alive_max_count(1)
      .set_keep_alive_timeout(2)
      .set_payload_max_length(0)
      .set_tcp_nodelay(true);
  server.set_default_headers({{"Cache-Control", "no-store"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Content-Security-Policy",
                               "default-src 'none'; script-src 'self'; style-src 'self'; "
                               "connect-src 'self'; img-src data:"}});
  server.set_pre_routing_handler([&gate, routes = std::move(routes)](
                                     const httplib::Request& request, httplib::Response& response) {
    Respond(gate, routes, request, response);
    return httplib::Server::HandlerResponse::Handled;
  });

  const int asked = address.port;
  const std::string host = HostToBind(address.host);
  server.set_ipv6_v6only(false);
  if (asked == 0) address.port = server.bind_to_any_port(host);
  if (asked == 0 ? address.port < 0 : !server.bind_to_port(host, asked)) {
    return absl::FailedPreconditionError(
        absl::StrCat("Cannot serve HTTP on http_port ", asked,
                     ": it was just taken, or TLS cannot use tls_cert."));
  }
  http->address_ = address;
  server.new_task_queue = [address] { return new HttpConnections(address); };
  if (IsWildcard(address.host)) address.host = "localhost";
  http->url_ = scheme + address.ToString();
  http->listener_ = std::thread([&server] {
    NameThisThread("fl-http");
    BlockSigpipe();
    server.listen_after_bind();
  });
  // Any sooner, stopping would have no effect.
  server.wait_until_ready();
  return http;
}

HttpServer::~HttpServer() {
  if (!listener_.joinable()) return;
  server_->stop();
  // A client that sends its request slowly could hold a thread for any time.
  CutConnections(address_);
  listener_.join();
}

std::string PercentDecode(const std::string& text) { return httplib::decode_uri_component(text); }

}  // namespace feedline
