#pragma once

#include <stop_token>
#include <utility>

#include "feedline/stream.h"
#include "reactor/access/credentials.h"

namespace grpc {
class ByteBuffer;
class CallbackServerContext;
template <class Request, class Response>
class ServerBidiReactor;
}  // namespace grpc

namespace feedline {

// Makes either end of a Stream.
class StreamEnds {
 public:
  using ServerReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

  // Begins a call to "/package.Service/Method". This end learns that the stream is over only by
  // reading, and gets OUT_OF_RANGE if the server ended it with OK. Its End cancels the call.
  static Stream Open(const Channel& channel, const char* path);

  // Returns a server's end, and the reactor that the handler must give to gRPC. `closing` cancels
  // it.
  static std::pair<Stream, ServerReactor*> Accept(grpc::CallbackServerContext& context,
                                                  const std::stop_token& closing);
};

}  // namespace feedline
