#pragma once

#include <memory>

#include "feedline/transport.h"

namespace feedline {

// The `shm` transport. The worker copies each payload into anonymous memory that only it and one
// reader have mapped, and the reader uses it in place. A block is reused only when the reader has
// let go of it; while there is no room, payloads go by the stream.
std::shared_ptr<Transport> MakeSharedMemoryTransport();

}  // namespace feedline
