#include "cluster/cluster_client.h"

#include <algorithm>
#include <memory>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cluster/cluster_files.h"
#include "cluster/methods.h"
#include "feedline/rpc_client.h"
#include "reactor/access/credentials.h"
#include "reactor/access/gate.h"
#include "reactor/macros.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

// Also the longest that one call is parked, so that a wait can say what it is for.
constexpr absl::Duration kProgressInterval = absl::Seconds(10);
constexpr absl::Duration kAnswerPatience = absl::Seconds(10);
constexpr absl::Duration kFirstRedialPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestRedialPause = absl::Milliseconds(500);

// Calls one dispatcher, wherever its address file says that it is, until one deadline.
class DispatcherDialer {
 public:
  static absl::StatusOr<std::unique_ptr<DispatcherDialer>> Create(const RendezvousOptions& options,
                                                                  const std::stop_token& stop) {
    FL_ASSIGN_OR_RETURN(Credentials credentials,
                        Credentials::Load(options.security, Credentials::Role::kClient));
    return std::make_unique<DispatcherDialer>(options, std::move(credentials), stop);
  }

  DispatcherDialer(RendezvousOptions options, Credentials credentials, std::stop_token stop)
      : options_(std::move(options)),
        credentials_(std::move(credentials)),
        stop_(std::move(stop)) {}

  // Where the last call went.
  const HostPort& address() const { return address_; }

  // How long the dispatcher may park a call that is made now.
  absl::Duration LongestPark() const {
    return std::clamp(left(), absl::ZeroDuration(), kProgressInterval);
  }

  // `make_request` runs for each attempt. If `parks`, the request asks for LongestPark.
  template <typename Request, typename Response, typename MakeRequest>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const MakeRequest& make_request,
                                bool parks = false) {
    for (absl::Duration pause = kFirstRedialPause;;
         pause = std::min(2 * pause, kLongestRedialPause)) {
      absl::Status failure = Locate();
      if (failure.ok()) {
        const absl::Duration patience = std::clamp(left(), absl::Seconds(5), kAnswerPatience) +
                                        (parks ? LongestPark() : absl::ZeroDuration());
        absl::StatusOr<Response> response = rpc_.SendAndWait(
            channel_, method, make_request(), {.attempt_timeout = patience, .cancel = stop_});
        if (response.ok()) return response;
        failure = Explain(response.status());
      }
      if (!IsRetryable(failure)) return failure;
      FL_RETURN_IF_ERROR(KeepWaiting(absl::StrCat("a dispatcher. ", failure.message())));
      absl::SleepFor(std::min(pause, left()));
    }
  }

  // Not OK if it is time to give up. `what` ends a sentence.
  absl::Status KeepWaiting(std::string_view what) {
    if (stop_.stop_requested()) return absl::CancelledError("The wait was cancelled.");
    if (left() <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(absl::StrCat(
          "Gave up after ", absl::FormatDuration(options_.timeout), " of waiting for ", what));
    }
    if (loop_.Now() >= next_report_) {
      ABSL_LOG(WARNING) << "Still waiting for " << what;
      next_report_ = loop_.Now() + kProgressInterval;
    }
    return absl::OkStatus();
  }

 private:
  absl::Duration left() const { return deadline_ - loop_.Now(); }

  absl::Status Locate() {
    FL_ASSIGN_OR_RETURN(HostPort address,
                        options_.dispatcher_address_file.empty()
                            ? ParseServiceAddress("dispatcher_address", options_.dispatcher_address)
                            : ReadAddressFile(options_.dispatcher_address_file));
    if (address.ToString() != address_.ToString())
      channel_ = credentials_.Connect(address.ToString());
    address_ = std::move(address);
    return absl::OkStatus();
  }

  absl::Status Explain(const absl::Status& failure) const {
    // A server that does not know our methods cannot have written the cluster's id.
    if (!options_.dispatcher_address_file.empty() && !address_.cluster.empty() &&
        (IsOtherCluster(failure) || absl::IsUnimplemented(failure))) {
      return absl::UnavailableError(absl::StrCat("The file '", options_.dispatcher_address_file,
                                                 "' is stale: another cluster's server is at ",
                                                 HostPort{address_.host, address_.port}.ToString(),
                                                 ". Start the dispatcher that writes it."));
    }
    if (absl::IsUnimplemented(failure)) {
      return absl::UnimplementedError(
          absl::StrCat("The server at ", address_.ToString(),
                       " has no rendezvous. Name Feedline's dispatcher."));
    }
    if (!IsRetryable(failure)) return failure;
    return absl::UnavailableError(absl::StrCat("None answers at ", address_.ToString(),
                                               ". If one is there, ", credentials_.MismatchHint(),
                                               ". (", failure.message(), ")"));
  }

  const RendezvousOptions options_;
  const Credentials credentials_;
  const std::stop_token stop_;
  EventLoop loop_{"fl-rendezvous"};
  RpcClient rpc_{loop_};
  const absl::Time deadline_ = loop_.Now() + options_.timeout;
  // Tasks that start together miss each other for a moment, which is not worth a warning.
  absl::Time next_report_ = loop_.Now() + absl::Seconds(2);
  HostPort address_;
  Channel channel_;
};

absl::Status Greet(DispatcherDialer& dialer) {
  const auto empty = [] { return wire::Empty(); };
  FL_RETURN_IF_ERROR(dialer.Call(methods::kGetVersion, empty).status());
  // TensorFlow's dispatcher answers that, whichever cluster the call asks for.
  return dialer.address().cluster.empty() ? absl::OkStatus()
                                          : dialer.Call(methods::kDescribeCluster, empty).status();
}

absl::StatusOr<HostPort> ChooseOwnAddress(DispatcherDialer& dialer) {
  FL_RETURN_IF_ERROR(Greet(dialer));
  FL_ASSIGN_OR_RETURN(const std::string dispatcher, ResolveHost(dialer.address().host));
  FL_ASSIGN_OR_RETURN(std::string ip, InterfaceToward(dispatcher));
  // A machine's own name often resolves to loopback here, and to its real address elsewhere.
  if (IsLoopback(dispatcher) && !IsLoopbackName(dialer.address().host)) ip = dialer.address().host;
  FL_ASSIGN_OR_RETURN(const std::string bound, ResolveHost(ip));
  FL_ASSIGN_OR_RETURN(const int port, ReservePort(bound));
  return HostPort{std::move(ip), port};
}

}  // namespace

absl::StatusOr<HostPort> AwaitDispatcher(const RendezvousOptions& options,
                                         const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const auto dialer, DispatcherDialer::Create(options, stop));
  FL_RETURN_IF_ERROR(Greet(*dialer));
  return dialer->address();
}

absl::StatusOr<std::string> RegisterClusterTask(const RendezvousOptions& options,
                                                const ClusterTaskId& task,
                                                const std::string& address,
                                                const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const ClusterTaskId id, CheckTaskId(task));
  FL_ASSIGN_OR_RETURN(const auto dialer, DispatcherDialer::Create(options, stop));
  FL_ASSIGN_OR_RETURN(const HostPort own,
                      address.empty() ? ChooseOwnAddress(*dialer) : ParseTaskAddress(id, address));
  wire::RegisterTaskRequest request;
  request.set_job(id.job);
  request.set_index(id.index);
  request.set_address(own.ToString());
  FL_RETURN_IF_ERROR(dialer->Call(methods::kRegisterTask, [&] { return request; }).status());
  return request.address();
}

absl::StatusOr<ClusterView> AwaitClusterSpec(
    const RendezvousOptions& options, const std::vector<std::pair<std::string, int64_t>>& expected,
    int64_t min_generation, const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const JobSizes sizes, CheckJobSizes(expected));
  FL_ASSIGN_OR_RETURN(const auto dialer, DispatcherDialer::Create(options, stop));
  const auto make_request = [&] {
    wire::GetClusterSpecRequest request;
    request.mutable_expected()->insert(sizes.begin(), sizes.end());
    request.set_min_generation(min_generation);
    request.set_wait_ms(
        absl::ToInt64Milliseconds(absl::Ceil(dialer->LongestPark(), absl::Milliseconds(1))));
    return request;
  };
  while (true) {
    FL_ASSIGN_OR_RETURN(const wire::GetClusterSpecResponse response,
                        dialer->Call(methods::kGetClusterSpec, make_request, /*parks=*/true));
    if (response.missing().empty()) {
      ClusterView view{.generation = response.generation()};
      for (const auto& [name, job] : response.jobs())
        view.spec[name].assign(job.addresses().begin(), job.addresses().end());
      return view;
    }
    FL_RETURN_IF_ERROR(dialer->KeepWaiting(absl::StrCat(response.missing(), " at the dispatcher ",
                                                        dialer->address().ToString(), ".")));
  }
}

}  // namespace feedline
