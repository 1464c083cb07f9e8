#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace grpc {
class ByteBuffer;
}  // namespace grpc

// Conversions of messages. Those that templates need are declared in feedline/method.h.
namespace feedline {

// Refuses a message of 2 GiB or more, on which gRPC would abort the process.
absl::Status CheckMessageSize(size_t bytes);

// Gives the JSON that users see, with the proto's own field names and every field. It is one line
// unless it is `indented`, and it ends in a newline.
std::string ToJson(const google::protobuf::Message& message, bool indented);

// These two share the bytes, unless a copy is cheaper. `companion` is released after the last of
// them.
grpc::ByteBuffer ToByteBuffer(absl::Cord bytes, std::shared_ptr<const void> companion = nullptr);
absl::Cord ToCord(const grpc::ByteBuffer& bytes);

}  // namespace feedline
