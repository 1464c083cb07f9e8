#pragma once

#include "absl/status/status.h"

namespace grpc {
class Status;
}  // namespace grpc

// Conversions between gRPC's status and Abseil's. Payloads travel as the details of a
// google.rpc.Status, which is where clients in every language look for them.
namespace feedline {

// Cuts a long message short, and leaves out the payloads that do not fit in 3 KiB: a client that
// gets oversized trailers sees neither text nor code.
grpc::Status ToGrpcStatus(const absl::Status& status);

// Details in any other format are dropped.
absl::Status FromGrpcStatus(const grpc::Status& status);

}  // namespace feedline
