#include "reactor/rpc/codec.h"

#include <google/protobuf/json/json.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "feedline/method.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

// Sharing takes three allocations, which cost more than a copy of this much.
constexpr size_t kMaxCopiedBytes = 1024;

// `fill` gets the address of `size` bytes.
grpc::ByteBuffer NewByteBuffer(size_t size, auto fill) {
  grpc_slice buffer = grpc_slice_malloc(size);
  fill(GRPC_SLICE_START_PTR(buffer));
  const grpc::Slice slice(buffer, grpc::Slice::STEAL_REF);
  return {&slice, 1};
}

absl::Status NotAMessage(size_t bytes, const google::protobuf::MessageLite& message) {
  return absl::InvalidArgumentError(
      absl::StrCat("The ", bytes, " bytes received are not a valid ", message.GetTypeName(), "."));
}

}  // namespace

absl::Status CheckMessageSize(size_t bytes) {
  if (bytes <= std::numeric_limits<int>::max()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "A message of ", bytes, " bytes is above protobuf's limit of 2 GiB. Send it in parts."));
}

namespace internal {

absl::StatusOr<absl::Cord> Serialize(const google::protobuf::MessageLite& message) {
  absl::Cord bytes;
  // Only its size can make it fail.
  if (!message.SerializePartialToString(&bytes))
    FL_RETURN_IF_ERROR(CheckMessageSize(message.ByteSizeLong()));
  return bytes;
}

absl::StatusOr<absl::Cord> Serialize(absl::Cord message) {
  FL_RETURN_IF_ERROR(CheckMessageSize(message.size()));
  return message;
}

absl::Status Serialize(const google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes) {
  const size_t size = message.ByteSizeLong();
  FL_RETURN_IF_ERROR(CheckMessageSize(size));
  NewByteBuffer(size, [&](uint8_t* to) {
    message.SerializeWithCachedSizesToArray(to);
  }).Swap(&bytes);
  return absl::OkStatus();
}

absl::Status Serialize(const absl::Cord& message, grpc::ByteBuffer& bytes) {
  FL_RETURN_IF_ERROR(CheckMessageSize(message.size()));
  ToByteBuffer(message).Swap(&bytes);
  return absl::OkStatus();
}

absl::Status Parse(const absl::Cord& bytes, google::protobuf::MessageLite& message) {
  return message.ParseFromString(bytes) ? absl::OkStatus() : NotAMessage(bytes.size(), message);
}

absl::Status Parse(const absl::Cord& bytes, absl::Cord& message) {
  message = bytes;
  return absl::OkStatus();
}

absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  grpc::ByteBuffer readable = bytes;
  grpc::ProtoBufferReader reader(&readable);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return NotAMessage(bytes.Length(), message);
}

absl::Status Parse(const grpc::ByteBuffer& bytes, absl::Cord& message) {
  message = ToCord(bytes);
  return absl::OkStatus();
}

}  // namespace internal

std::string ToJson(const google::protobuf::Message& message, bool indented) {
  std::string json;
  ABSL_CHECK_OK(
      google::protobuf::json::MessageToJsonString(message, &json,
                                                  {.add_whitespace = indented,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  return indented ? json : json + '\n';
}

grpc::ByteBuffer ToByteBuffer(absl::Cord bytes, std::shared_ptr<const void> companion) {
  if (companion == nullptr && bytes.size() <= kMaxCopiedBytes) {
    return NewByteBuffer(bytes.size(), [&bytes](uint8_t* to) {
      for (const std::string_view chunk : bytes.Chunks()) {
        std::memcpy(to, chunk.data(), chunk.size());
        to += chunk.size();
      }
    });
  }
  struct Owner {
    std::shared_ptr<const void> companion;
    absl::Cord bytes;
  };
  using Share = std::shared_ptr<const Owner>;
  const Share owner = std::make_shared<Owner>(std::move(companion), std::move(bytes));
  absl::InlinedVector<grpc::Slice, 4> slices;
  for (const std::string_view chunk : owner->bytes.Chunks()) {
    // gRPC wants a mutable pointer, but only reads a slice that it sends.
    slices.emplace_back(
        const_cast<char*>(chunk.data()), chunk.size(),
        [](void* share) { delete static_cast<Share*>(share); }, new Share(owner));
  }
  return {slices.data(), slices.size()};
}

absl::Cord ToCord(const grpc::ByteBuffer& bytes) {
  // A short slice holds its bytes inside itself, so the slices must not move.
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  absl::Cord joined;
  if (!bytes.Dump(slices.get()).ok()) return joined;
  for (const grpc::Slice& slice : *slices) {
    joined.Append(absl::MakeCordFromExternal(
        {reinterpret_cast<const char*>(slice.begin()), slice.size()}, [slices] {}));
  }
  return joined;
}

}  // namespace feedline
