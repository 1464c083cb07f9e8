#pragma once

#include <memory>

#include "feedline/channel.h"
#include "feedline/stream.h"
#include "transfer/connection/connection.h"

// Connections that are calls of the gRPC method ReadTask.
namespace feedline {

std::unique_ptr<ConnectionToWorker> DialOverGrpc(const Channel& worker);

std::unique_ptr<ConnectionToReader> AcceptOverGrpc(StreamReader<wire::StreamRequest> requests,
                                                   StreamWriter<wire::StreamResponse> responses);

}  // namespace feedline
