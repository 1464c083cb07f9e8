#pragma once

#include <memory>

#include "feedline/rpc_client.h"

namespace grpc {
class ClientContext;
}  // namespace grpc

// What outbound calls of every kind do alike.
namespace feedline {

inline absl::Status CallCancelled() { return absl::CancelledError("The call was cancelled."); }

// Refuses what would crash the process inside gRPC.
absl::Status CheckOutboundCall(const Channel& channel, const CallOptions& options);

// Sets up `context` for a call that has passed the check, and returns where to start it.
std::shared_ptr<grpc::Channel> PrepareContext(const Channel& channel, const CallMetadata& metadata,
                                              absl::Time deadline, grpc::ClientContext& context);

}  // namespace feedline
