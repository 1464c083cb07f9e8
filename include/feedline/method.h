#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace grpc {
class ByteBuffer;
}  // namespace grpc

// Declarations of gRPC methods. Each ties a path to its request and response types, in place of
// generated service code. Peers that use generated code cannot tell the difference. A message type
// is a protobuf message, or absl::Cord for raw bytes.
namespace feedline {

inline constexpr size_t kDefaultMaxRequestBytes = size_t{16} << 20U;

// A unary method, which has one request and one response.
template <typename RequestType, typename ResponseType>
struct Method {
  using Request = RequestType;
  using Response = ResponseType;

  // The method's path, as "/package.Service/Method". It must be in static storage.
  const char* path;
  // A longer request is refused without being parsed, since parsing can multiply its size.
  size_t max_request_bytes = kDefaultMaxRequestBytes;
};

// Limits on how much memory the peers of a streaming method can make this process hold.
struct StreamLimits {
  // If this many bytes are already waiting to be sent, a further write ends the stream with
  // RESOURCE_EXHAUSTED.
  size_t max_unsent_bytes = size_t{16} << 20U;
  // After End, a peer that takes no message for this long has its stream aborted.
  absl::Duration end_timeout = absl::Seconds(30);
  // A server that has this many of the method's streams open answers more with UNAVAILABLE.
  size_t max_streams = 100'000;
};

// Which directions of a method carry a stream of messages.
enum class MethodKind : uint8_t { kUnary, kClientStreaming, kServerStreaming, kBidiStreaming };

// A method that streams in one direction or both. Declare one through the three aliases below.
template <typename RequestType, typename ResponseType, MethodKind kKind>
struct StreamingMethod {
  using Request = RequestType;
  using Response = ResponseType;

  // `path` and `max_request_bytes` mean the same as in Method. A longer request ends its stream
  // with INVALID_ARGUMENT.
  const char* path;
  size_t max_request_bytes = kDefaultMaxRequestBytes;
  StreamLimits limits = {};
};

// A method that has many requests and one response.
template <typename Request, typename Response>
using ClientStreamingMethod = StreamingMethod<Request, Response, MethodKind::kClientStreaming>;

// A method that has one request and many responses.
template <typename Request, typename Response>
using ServerStreamingMethod = StreamingMethod<Request, Response, MethodKind::kServerStreaming>;

// A method that has many requests and many responses.
template <typename Request, typename Response>
using BidiStreamingMethod = StreamingMethod<Request, Response, MethodKind::kBidiStreaming>;

// Nothing in this namespace is part of the API, in any header.
namespace internal {

// These let a template treat messages and raw bytes alike. They refuse a message of 2 GiB or more,
// on which gRPC would abort the process.
absl::StatusOr<absl::Cord> Serialize(const google::protobuf::MessageLite& message);
absl::StatusOr<absl::Cord> Serialize(absl::Cord message);
absl::Status Serialize(const google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes);
absl::Status Serialize(const absl::Cord& message, grpc::ByteBuffer& bytes);

absl::Status Parse(const absl::Cord& bytes, google::protobuf::MessageLite& message);
absl::Status Parse(const absl::Cord& bytes, absl::Cord& message);
absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);
absl::Status Parse(const grpc::ByteBuffer& bytes, absl::Cord& message);

template <typename Message, typename Bytes>
absl::StatusOr<Message> ParseAs(const Bytes& bytes) {
  absl::StatusOr<Message> message(std::in_place);
  if (absl::Status parsed = Parse(bytes, *message); !parsed.ok()) message = std::move(parsed);
  return message;
}

}  // namespace internal
}  // namespace feedline
