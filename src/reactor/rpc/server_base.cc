#include "reactor/rpc/server_base.h"

#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/loop/loop_sharing.h"
#include "reactor/macros.h"
#include "reactor/rpc/method_table.h"

namespace feedline {
namespace {

// How long replies already on their way get to leave.
constexpr std::chrono::seconds kDrainTime(1);

// A program turns on gRPC's reflection, and the like, for all of its servers at once.
class NoPlugins final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

void Configure(grpc::ServerBuilder& builder) {
  // Those services would take the paths of ours, and ask for no token.
  builder.SetOption(std::make_unique<NoPlugins>());
  builder.SetOption(std::make_unique<grpc::HealthCheckServiceServerBuilderOption>(nullptr));
  builder.SetMaxReceiveMessageSize(INT32_MAX);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Entrance::kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Entrance::kKeepaliveMs);
  builder.AddChannelArgument(grpc_internals::kPingTimeoutMsArgument, Entrance::kKeepaliveMs);
  // Each call is cheaper without the optional filters and bookkeeping.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
}

}  // namespace

ServerBase::ServerBase(Options options)
    : host_port_(options.host.has_value() ? options.host->port : nullptr),
      host_loop_(options.loop != nullptr ? LoopSharing::NewGuest(*options.loop) : nullptr) {
  const bool is_guest = options.host.has_value();
  MethodTable::Of(service_).Follow(
      {.gate = std::make_shared<Gate>(std::move(options.credentials), options.inherits_allow_from),
       .checks_connections = is_guest,
       .starts_shut = is_guest,
       .left_out = std::move(options.left_to_host)});
  // The builder looks at the methods only when it builds.
  if (options.host.has_value()) options.host->builder->RegisterService(service_.grpc_service());
}

ServerBase::~ServerBase() {
  if (stopper_.joinable()) stopper_.join();
  ABSL_CHECK(phase_ == Phase::kStopped) << "A server's destructor must call Stop.";
}

Gate& ServerBase::gate() const { return MethodTable::Of(service_).gate(); }

absl::Status ServerBase::Start() {
  absl::Status status;
  Await([&] { status = StartOnce(); });
  return status;
}

void ServerBase::Stop() {
  if (MutexLock lock(mutex_); phase_ == Phase::kStopped) return;
  Await([this] { StopOnce(); });
}

absl::Status ServerBase::Join() {
  absl::Status status;
  Await([&] { status = AwaitEnd(); });
  return status;
}

void ServerBase::Await(absl::FunctionRef<void()> wait) {
  LoopSharing::KeepTurningDuring(host_loop_.get(), wait);
}

absl::Status ServerBase::StartOnce() {
  MutexLock lock(mutex_);
  WaitOutTransition(lock);
  if (phase_ == Phase::kServing || !start_error_.ok()) return start_error_;
  if (phase_ == Phase::kStopped) {
    return absl::FailedPreconditionError(
        "A server cannot be started after it has been stopped. Create a new one.");
  }
  phase_ = Phase::kStarting;
  lock.unlock();

  absl::Status status = Launch();
  if (!status.ok()) Close();

  lock.lock();
  phase_ = status.ok() ? Phase::kServing : Phase::kStopped;
  phase_changed_.notify_all();
  if (!status.ok() && stop_.stop_requested()) {
    return absl::CancelledError("The server was stopped while it was starting.");
  }
  start_error_ = status;
  return status;
}

void ServerBase::StopOnce() {
  stop_.request_stop();
  MutexLock lock(mutex_);
  WaitOutTransition(lock);
  if (phase_ == Phase::kStopped) return;
  phase_ = Phase::kStopping;
  lock.unlock();

  Close();

  lock.lock();
  phase_ = Phase::kStopped;
  phase_changed_.notify_all();
}

void ServerBase::StopSoon() {
  MutexLock lock(mutex_);
  if (!stopper_.joinable()) stopper_ = std::thread([this] { StopOnce(); });
}

absl::Status ServerBase::AwaitEnd() {
  MutexLock lock(mutex_);
  if (phase_ == Phase::kNew) {
    return absl::FailedPreconditionError("The server has not been started. Call Start first.");
  }
  phase_changed_.wait(
      lock, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return phase_ == Phase::kStopped; });
  return start_error_;
}

int ServerBase::BoundPort() const {
  MutexLock lock(mutex_);
  return bound_.port;
}

std::string ServerBase::BoundAddress() const {
  MutexLock lock(mutex_);
  return bound_.port == 0 ? "" : bound_.ToString();
}

absl::Status ServerBase::Launch() {
  FL_ASSIGN_OR_RETURN(HostPort address, ChooseAddress(stop_.get_token()));
  FL_ASSIGN_OR_RETURN(address.host, ResolveListeningHost(address.host));
  FL_RETURN_IF_ERROR(gate().CheckListening(address.host));
  FL_RETURN_IF_ERROR(host_port_ != nullptr ? JoinHost(std::move(address))
                                           : ListenOnAnyPort(address));
  return AfterListen(stop_.get_token());
}

absl::Status ServerBase::JoinHost(HostPort address) {
  if (*host_port_ == 0) {
    return absl::FailedPreconditionError(
        "The host's gRPC server has bound no port. Call its BuildAndStart, and check the result, "
        "before Start.");
  }
  MethodTable::Of(service_).Open();
  MutexLock lock(mutex_);
  bound_ = {std::move(address.host), *host_port_};
  return absl::OkStatus();
}

absl::Status ServerBase::ListenOnAnyPort(const HostPort& address) {
  absl::Status status = Listen(address);
  const std::vector<int> others = OtherPorts();
  for (size_t i = 0; i < others.size() && !status.ok(); ++i)
    status = Listen({address.host, others[i]});
  if (status.ok() || others.size() < 2) return status;
  return {status.code(), absl::StrCat("No port from ", others.front(), " to ", others.back(),
                                      " will do. ", status.message())};
}

absl::Status ServerBase::Listen(HostPort address) {
  FL_ASSIGN_OR_RETURN(entrance_, Entrance::Bind(address, gate()));
  address.port = entrance_->port();
  MethodTable::Of(service_).ReportCallersTo(entrance_.get());

  grpc::ServerBuilder builder;
  Configure(builder);
  builder.RegisterService(service_.grpc_service());
  entrance_->AddTo(builder);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    entrance_.reset();
    return absl::FailedPreconditionError(absl::StrCat("gRPC cannot serve on ", address.ToString(),
                                                      ", and has logged why. Check tls_cert."));
  }
  MutexLock lock(mutex_);
  bound_ = std::move(address);
  entrance_->Open();
  return absl::OkStatus();
}

void ServerBase::Close() {
  BeforeClose();
  if (server_ != nullptr) {
    entrance_->Close();
    // At the deadline gRPC cancels every call, and waits for each to finish. Ours do so by
    // themselves, but a reply that a suspended client is not reading stays in flight until its
    // socket fails.
    const auto deadline = std::chrono::system_clock::now() + kDrainTime;
    const std::future<void> closed =
        std::async(std::launch::async, [&] { server_->Shutdown(deadline); });
    if (closed.wait_for(2 * kDrainTime) == std::future_status::timeout) {
      MutexLock lock(mutex_);
      CutConnections(bound_);
    }
  }
  service_.Close();
  AfterClose();
  if (host_loop_ != nullptr) host_loop_->Stop();
  entrance_.reset();
  server_.reset();
}

void ServerBase::WaitOutTransition(MutexLock& lock) {
  phase_changed_.wait(lock, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return phase_ != Phase::kStarting && phase_ != Phase::kStopping;
  });
}

}  // namespace feedline
