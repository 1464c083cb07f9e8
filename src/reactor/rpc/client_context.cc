#include "reactor/rpc/client_context.h"

#include <grpcpp/client_context.h>

#include <algorithm>

#include "reactor/access/route.h"
#include "reactor/macros.h"
#include "reactor/rpc/metadata.h"

namespace feedline {

absl::Status CheckOutboundCall(const Channel& channel, const CallOptions& options) {
  if (channel == nullptr)
    return absl::InvalidArgumentError("The call's channel is null. Make one with NewChannel.");
  for (const auto& [key, value] : options.metadata) FL_RETURN_IF_ERROR(CheckMetadata(key, value));
  return absl::OkStatus();
}

std::shared_ptr<grpc::Channel> PrepareContext(const Channel& channel, const CallMetadata& metadata,
                                              absl::Time deadline, grpc::ClientContext& context) {
  for (const auto& [key, value] : metadata) context.AddMetadata(key, value);
  // gRPC takes a time before 1970 for no deadline at all.
  if (deadline != absl::InfiniteFuture())
    context.set_deadline(absl::ToChronoTime(std::max(deadline, absl::UnixEpoch())));
  return channel->Prepare(context);
}

}  // namespace feedline
