#include "client/snapshot_client.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "feedline/rpc_client.h"
#include "reactor/access/credentials.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"
#include "transfer/datasets/split_hazard.h"
#include "transfer/snapshot_methods.h"

namespace feedline {
namespace {

class GrpcSnapshotClient final : public SnapshotClient {
 public:
  GrpcSnapshotClient(std::string address, Credentials credentials, absl::Duration timeout)
      : address_(std::move(address)), credentials_(std::move(credentials)), timeout_(timeout) {}

  absl::Status Begin(Order order, const std::stop_token& cancel) override {
    FL_RETURN_IF_ERROR(CheckSplitsAreSafe(order, cancel));
    wire::SnapshotRequest request;
    request.mutable_dataset()->set_graph(std::move(order.graph));
    request.set_path(order.path);
    request.mutable_metadata()->set_element_spec(order.element_spec);
    request.mutable_metadata()->set_compression(order.compression);
    request.set_resume(order.resume);
    // Asking for the version also tells the dispatcher that the next request is not a retry.
    FL_RETURN_IF_ERROR(Ask(methods::kGetVersion, {}, cancel).status());
    return Ask(methods::kSnapshot, request, cancel, absl::InfiniteDuration()).status();
  }

  absl::StatusOr<Progress> Describe(const std::string& path,
                                    const std::stop_token& cancel) override {
    wire::SnapshotPath request;
    request.set_path(path);
    FL_ASSIGN_OR_RETURN(const auto status, Ask(methods::kDescribeSnapshot, request, cancel));
    return Progress{
        status.state() == wire::SnapshotStatus::DONE,
        status.error_code(),
        status.has_splits_committed() ? status.splits_committed() : status.splits_dealt(),
        status.splits_total(),
        status.elements(),
        status.bytes(),
        status.note()};
  }

  absl::Status Cancel(const std::string& path, const std::stop_token& cancel) override {
    wire::SnapshotPath request;
    request.set_path(path);
    absl::Status status =
        Ask(methods::kCancelSnapshot, request, cancel, absl::InfiniteDuration()).status();
    if (!absl::IsUnimplemented(status)) return status;
    return absl::UnimplementedError(
        absl::StrCat("The dispatcher at ", address_,
                     " cannot cancel a snapshot. It may be TensorFlow's; use Feedline's."));
  }

 private:
  // Feedline's dispatcher judges this for itself, and TensorFlow's would save the wrong records.
  absl::Status CheckSplitsAreSafe(const Order& order, const std::stop_token& cancel) {
    absl::Status asked = Describe(order.path, cancel).status();
    if (IsRetryable(asked)) return asked;
    wire::GraphDef graph;
    if (!absl::IsUnimplemented(asked) || !graph.ParseFromString(order.graph))
      return absl::OkStatus();
    const std::string hazard = FindSplitHazard(graph);
    if (hazard.empty()) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        "The dispatcher at ", address_,
        " is TensorFlow's, which would not save this pipeline's local result: ", hazard,
        ". Use Feedline's dispatcher."));
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Ask(Method<Request, Response> method, const Request& request,
                               const std::stop_token& cancel,
                               absl::Duration attempt_timeout = absl::Seconds(10)) {
    absl::StatusOr<Response> response =
        rpc_.SendAndWait(channel_, method, request, {attempt_timeout, timeout_, cancel});
    if (!absl::IsUnavailable(response.status())) return response;
    return absl::UnavailableError(
        absl::StrCat("The dispatcher at ", address_, " was unavailable for ",
                     absl::FormatDuration(timeout_), ". Check that it runs there. Or ",
                     credentials_.MismatchHint(), ". (", response.status().message(), ")"));
  }

  const std::string address_;
  const Credentials credentials_;
  const absl::Duration timeout_;
  const Channel channel_ = credentials_.Connect(address_);
  EventLoop loop_{"fl-save"};
  RpcClient rpc_{loop_};
};

}  // namespace

absl::StatusOr<std::shared_ptr<SnapshotClient>> SnapshotClient::Connect(const std::string& address,
                                                                        const Security& security,
                                                                        absl::Duration timeout) {
  FL_ASSIGN_OR_RETURN(const HostPort dispatcher,
                      ParseServiceAddress("The service's address", address));
  FL_ASSIGN_OR_RETURN(Credentials credentials,
                      Credentials::Load(security, Credentials::Role::kClient));
  return std::make_shared<GrpcSnapshotClient>(dispatcher.ToString(), std::move(credentials),
                                              timeout);
}

}  // namespace feedline
