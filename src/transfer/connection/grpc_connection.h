#pragma once

#include <cstddef>
#include <memory>

#include "feedline/stream.h"
#include "reactor/access/route.h"
#include "transfer/connection/connection.h"

// Connections that are calls of the gRPC method ReadTask.
namespace feedline {

std::unique_ptr<ConnectionToWorker> DialOverGrpc(const Channel& worker);

// A request that is larger than `max_request_bytes` is read as INVALID_ARGUMENT.
std::unique_ptr<ConnectionToReader> AcceptOverGrpc(Stream stream, size_t max_request_bytes);

}  // namespace feedline
