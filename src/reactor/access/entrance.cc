#include "reactor/access/entrance.h"

#include <fcntl.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <span>
#include <string>
#include <system_error>

#include "absl/log/absl_log.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/loop/thread_name.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr std::chrono::milliseconds kFailedAcceptPause(50);
constexpr std::chrono::milliseconds kFullPause(1);
// An unverified connection that has closed is forgotten within this time.
constexpr int kSweepIntervalMs = 1000;

// Admits or refuses each call on its headers, for the connections that have one verdict.
struct HeaderCheck {
  static void Decide(void* self, grpc_auth_context* /*context*/, const grpc_metadata* headers,
                     size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
    const auto text = [](const grpc_slice& slice) {
      return std::string_view(reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
                              GRPC_SLICE_LENGTH(slice));
    };
    const auto find = [&](std::string_view key) {
      for (const grpc_metadata& header : std::span(headers, count)) {
        if (text(header.key) == key) return text(header.value);
      }
      return std::string_view();
    };
    const auto* check = static_cast<const HeaderCheck*>(self);
    const absl::Status status = check->gate.Admit(check->verdict, find);
    done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
         std::string(status.message()).c_str());
  }

  static void Destroy(void* self) { delete static_cast<HeaderCheck*>(self); }

  const Gate& gate;
  const Gate::Verdict verdict;
};

// 0 if `fd` is not open.
uint64_t InodeOf(int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

}  // namespace

// There is one for each verdict but kTryAgain. They lead to one server, under different
// credentials.
struct Entrance::Inlets : std::array<std::unique_ptr<grpc::experimental::PassiveListener>, 3> {};

absl::StatusOr<std::unique_ptr<Entrance>> Entrance::Bind(const HostPort& address, Gate& gate) {
  FL_ASSIGN_OR_RETURN(const int listener, ListenOn(address));
  return std::unique_ptr<Entrance>(new Entrance(listener, gate));
}

Entrance::Entrance(int listener, Gate& gate)
    : listener_(listener),
      port_(Endpoint::OwnEnd(listener).port),
      gate_(gate),
      inlets_(std::make_unique<Inlets>()) {}

Entrance::~Entrance() { Close(); }

void Entrance::AddTo(grpc::ServerBuilder& builder) {
  // With gRPC's bandwidth probe, each call may send 4 MiB before it is refused. Without the probe
  // it may send 64 KiB, and an admitted call still gets a wider window once its message is asked
  // for.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  for (size_t i = 0; i < inlets_->size(); ++i) {
    const auto verdict = static_cast<Gate::Verdict>(i);
    const std::shared_ptr<grpc::ServerCredentials> credentials = gate_.credentials().ForServer();
    if (verdict != Gate::Verdict::kAdmitted || gate_.credentials().has_token()) {
      grpc_internals::SetHeaderProcessor(*credentials, {HeaderCheck::Decide, HeaderCheck::Destroy,
                                                        new HeaderCheck{gate_, verdict}});
    }
    builder.experimental().AddPassiveListener(credentials, inlets_->at(i));
  }
}

void Entrance::Open() {
  acceptor_ = std::thread([this] {
    NameThisThread("fl-accept");
    AcceptUntilClosed();
  });
}

void Entrance::Close() {
  if (closed_.exchange(true)) return;
  // This wakes the thread, and frees the port even if a forked child has the descriptor.
  shutdown(listener_, SHUT_RDWR);
  if (acceptor_.joinable()) acceptor_.join();
  close(listener_);
}

void Entrance::MarkVerified(std::string_view peer) {
  const std::optional<Endpoint> caller = Endpoint::OfPeer(peer);
  MutexLock lock(mutex_);
  std::erase_if(unverified_, [&caller](const Unverified& one) { return one.caller == caller; });
  has_unverified_ = !unverified_.empty();
}

void Entrance::AcceptUntilClosed() {
  while (!closed_) {
    if (!MakeRoom()) {
      std::this_thread::sleep_for(kFullPause);
      continue;
    }
    pollfd waiting{.fd = listener_, .events = POLLIN};
    if (poll(&waiting, 1, has_unverified() ? kSweepIntervalMs : -1) == 0 || closed_) continue;
    sockaddr_storage caller{};
    const int fd = AcceptOrPause(listener_, &caller, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) Receive(fd, Endpoint::Of(caller));
  }
}

bool Entrance::MakeRoom() {
  MutexLock lock(mutex_);
  std::erase_if(unverified_, [](const Unverified& one) { return InodeOf(one.fd) != one.inode; });
  has_unverified_ = !unverified_.empty();
  if (unverified_.size() < kMaxUnverified) return true;
  const Unverified& oldest = unverified_.front();
  if (std::chrono::steady_clock::now() - oldest.since < kTimeToVerify) return false;
  // Checked again on a copy, since gRPC may close the original and another reuse its number.
  const int fd = fcntl(oldest.fd, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) return false;
  if (InodeOf(fd) == oldest.inode) shutdown(fd, SHUT_RDWR);
  close(fd);
  unverified_.pop_front();
  return true;
}

void Entrance::Receive(int fd, const Endpoint& caller) {
  const Gate::Verdict verdict = gate_.Judge(caller, Endpoint::OwnEnd(fd));
  // Clients take a closed connection for a server that is not up yet.
  if (verdict == Gate::Verdict::kTryAgain) {
    close(fd);
    return;
  }
  // As gRPC's own listener would.
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &kKeepaliveMs, sizeof(kKeepaliveMs));
  if (verdict != Gate::Verdict::kAdmitted || gate_.credentials().asks_for_proof()) {
    MutexLock lock(mutex_);
    unverified_.push_back({fd, InodeOf(fd), caller, std::chrono::steady_clock::now()});
    has_unverified_ = true;
  }
  const absl::Status taken = inlets_->at(static_cast<size_t>(verdict))->AcceptConnectedFd(fd);
  ABSL_LOG_IF_EVERY_N_SEC(ERROR, !taken.ok(), 10) << "gRPC cannot take a connection: " << taken;
}

int AcceptOrPause(int listener, sockaddr_storage* caller, int flags) {
  socklen_t size = sizeof(sockaddr_storage);
  const int fd = accept4(listener, reinterpret_cast<sockaddr*>(caller),
                         caller == nullptr ? nullptr : &size, flags);
  const int error = errno;
  if (fd >= 0 || error == EAGAIN || error == EINTR || error == ECONNABORTED) return fd;
  // These two mean that the port is being closed.
  if (error == EINVAL || error == EBADF) return fd;
  ABSL_LOG_EVERY_N_SEC(WARNING, 10)
      << "Cannot accept a connection; still trying: " << std::generic_category().message(error)
      << (error == EMFILE ? ". Raise the limit, with 'ulimit -n'." : ".");
  std::this_thread::sleep_for(kFailedAcceptPause);
  return fd;
}

}  // namespace feedline
