#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace google::protobuf {
class Message;
class MessageLite;
}  // namespace google::protobuf

namespace grpc {
class ByteBuffer;
class Status;
}  // namespace grpc

// Conversions between gRPC's types and ours.
namespace feedline {

// Refuses a message of 2 GiB or more, on which gRPC would abort the process.
absl::Status Serialize(const google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes);

absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

// Gives the JSON that users see, with the proto's own field names and every field. It is one line
// unless it is `indented`, and it ends in a newline.
std::string ToJson(const google::protobuf::Message& message, bool indented);

// These two share the bytes. `companion` is released after the last of them.
grpc::ByteBuffer ToByteBuffer(absl::Cord bytes, std::shared_ptr<const void> companion = nullptr);
absl::Cord ToCord(const grpc::ByteBuffer& bytes);

// Cuts a long message short: a client that gets oversized trailers sees neither text nor code.
grpc::Status ToGrpcStatus(const absl::Status& status);

absl::Status FromGrpcStatus(const grpc::Status& status);

}  // namespace feedline
