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

// A method ties a path to its messages. It takes the place of generated service code, and a
// generated peer cannot tell the difference. Either message type is a protobuf message, or
// absl::Cord for raw bytes.
namespace feedline {

inline constexpr size_t kDefaultMaxRequestBytes = size_t{16} << 20U;

// One request, and one response.
template <typename RequestType, typename ResponseType>
struct Method {
  using Request = RequestType;
  using Response = ResponseType;

  // "/package.Service/Method", in static storage.
  const char* path;
  // A longer request is refused unparsed, since parsing can multiply its size.
  size_t max_request_bytes = kDefaultMaxRequestBytes;
};

// What the peers of a streaming method can make this process hold.
struct StreamLimits {
  // A write that finds this much waiting on its stream ends the stream with RESOURCE_EXHAUSTED.
  size_t max_unsent_bytes = size_t{16} << 20U;
  // After End, a peer that takes no message for this long has its stream aborted.
  absl::Duration end_timeout = absl::Seconds(30);
  // A server that has this many of the method's streams open answers more with UNAVAILABLE.
  size_t max_streams = 100'000;
};

enum class MethodKind : uint8_t { kUnary, kClientStreaming, kServerStreaming, kBidiStreaming };

template <typename RequestType, typename ResponseType, MethodKind kKind>
struct StreamingMethod {
  using Request = RequestType;
  using Response = ResponseType;

  // These two are as in Method. A longer request ends its stream with INVALID_ARGUMENT.
  const char* path;
  size_t max_request_bytes = kDefaultMaxRequestBytes;
  StreamLimits limits = {};
};

// Many requests, and one response.
template <typename Request, typename Response>
using ClientStreamingMethod = StreamingMethod<Request, Response, MethodKind::kClientStreaming>;

// One request, and many responses.
template <typename Request, typename Response>
using ServerStreamingMethod = StreamingMethod<Request, Response, MethodKind::kServerStreaming>;

// Many of each.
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
