#include "reactor/rpc/codec.h"

#include <google/protobuf/json/json.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/log/absl_check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace feedline {
namespace {

// Clients begin to refuse trailers at 8 KiB.
constexpr size_t kMaxEncodedMessageBytes = 3072;

std::string Shorten(std::string_view message) {
  size_t encoded = 0;
  for (size_t end = 0; end < message.size(); ++end) {
    // Anything else is percent-encoded.
    encoded += absl::ascii_isprint(message[end]) && message[end] != '%' ? 1 : 3;
    if (encoded <= kMaxEncodedMessageBytes) continue;
    // Do not split a UTF-8 sequence.
    while (end > 0 && (static_cast<uint8_t>(message[end]) & 0xC0U) == 0x80U) --end;
    return absl::StrCat(message.substr(0, end), "... [truncated]");
  }
  return std::string(message);
}

}  // namespace

absl::Status Serialize(const google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes) {
  const size_t size = message.ByteSizeLong();
  if (size > std::numeric_limits<int>::max()) {
    return absl::ResourceExhaustedError(absl::StrCat("A ", message.GetTypeName(), " of ", size,
                                                     " bytes is above protobuf's limit of 2 GiB."));
  }
  grpc_slice buffer = grpc_slice_malloc(size);
  message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(buffer));
  const grpc::Slice slice(buffer, grpc::Slice::STEAL_REF);
  grpc::ByteBuffer(&slice, 1).Swap(&bytes);
  return absl::OkStatus();
}

absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  grpc::ByteBuffer readable = bytes;
  grpc::ProtoBufferReader reader(&readable);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "The ", bytes.Length(), " bytes received are not a valid ", message.GetTypeName(), "."));
}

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

grpc::Status ToGrpcStatus(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Shorten(status.message())};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace feedline
