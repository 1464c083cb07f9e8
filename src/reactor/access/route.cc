#include "reactor/access/route.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <utility>

namespace feedline {
namespace {

constexpr std::chrono::seconds kLongestLookupPause(2);

}  // namespace

Route::Route(const HostPort& server, std::string authorization, OpenChannel open)
    : authorization_(std::move(authorization)),
      cluster_(server.cluster),
      has_name_(!IsLoopbackName(server.host) && !Ip::Parse(server.host).has_value()),
      open_(std::move(open)),
      channel_(open_()) {}

std::shared_ptr<grpc::Channel> Route::Prepare(grpc::ClientContext& context) const {
  if (!authorization_.empty()) context.AddMetadata(kAuthorizationKey, authorization_);
  if (!cluster_.empty()) context.AddMetadata(kClusterKey, cluster_);
  // Declared first, so that it is destroyed outside the lock.
  std::shared_ptr<grpc::Channel> failed;
  MutexLock lock(mutex_);
  if (!has_name_) return channel_;

  // After failed look-ups a channel waits for up to two minutes. No argument shortens that, and
  // resetting its back-off does not reach the resolver, so a new channel takes its place.
  if (channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE) {
    failing_since_.reset();
  } else if (const auto now = std::chrono::steady_clock::now(); !failing_since_.has_value()) {
    failing_since_ = now;
  } else if (now - *failing_since_ >= kLongestLookupPause) {
    failed = std::exchange(channel_, open_());
    failing_since_.reset();
  }
  return channel_;
}

bool Route::connected() const {
  MutexLock lock(mutex_);
  return channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY;
}

}  // namespace feedline
