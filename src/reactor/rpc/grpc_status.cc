#include "reactor/rpc/grpc_status.h"

#include <google/protobuf/any.pb.h>
#include <google/protobuf/unknown_field_set.h>
#include <grpcpp/support/status.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace feedline {
namespace {

// Clients begin to refuse trailers at 8 KiB, of which a handler's metadata may take two. Details
// repeat the message, and grow by a third in base64.
constexpr size_t kMaxEncodedMessageBytes = 3072;
constexpr size_t kMaxEncodedMessageBytesWithDetails = 512;
constexpr size_t kMaxPayloadBytes = 3072;
// A tag and a length.
constexpr size_t kBytesAroundPayload = 3;

// The fields of google.rpc.Status. It is not compiled in, since a host may have its own copy.
enum StatusField : uint8_t { kCodeField = 1, kMessageField = 2, kDetailsField = 3 };

std::string Shorten(std::string_view message, size_t max_encoded_bytes) {
  size_t encoded = 0;
  for (size_t end = 0; end < message.size(); ++end) {
    // Anything else is percent-encoded.
    encoded += absl::ascii_isprint(message[end]) && message[end] != '%' ? 1 : 3;
    if (encoded <= max_encoded_bytes) continue;
    // Do not split a UTF-8 sequence.
    while (end > 0 && (static_cast<uint8_t>(message[end]) & 0xC0U) == 0x80U) --end;
    return absl::StrCat(message.substr(0, end), "... [truncated]");
  }
  return std::string(message);
}

struct Payloads {
  // Each is a google.protobuf.Any.
  std::vector<std::string> fitting;
  bool are_all = true;
};

Payloads EncodePayloads(const absl::Status& status) {
  Payloads payloads;
  size_t room = kMaxPayloadBytes;
  status.ForEachPayload([&](std::string_view type_url, const absl::Cord& value) {
    google::protobuf::Any any;
    any.set_type_url(type_url);
    any.set_value(std::string(value));
    const size_t bytes = any.ByteSizeLong() + kBytesAroundPayload;
    if (bytes > room) {
      payloads.are_all = false;
      return;
    }
    room -= bytes;
    payloads.fitting.push_back(any.SerializeAsString());
  });
  return payloads;
}

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status) {
  const auto code = static_cast<grpc::StatusCode>(status.code());
  const Payloads payloads = EncodePayloads(status);
  std::string message =
      Shorten(status.message(), payloads.fitting.empty() ? kMaxEncodedMessageBytes
                                                         : kMaxEncodedMessageBytesWithDetails);
  if (!payloads.are_all) message += " [details past 3 KiB were left out]";
  if (payloads.fitting.empty()) return {code, message};

  google::protobuf::UnknownFieldSet fields;
  fields.AddVarint(kCodeField, code);
  fields.AddLengthDelimited(kMessageField, message);
  for (const std::string& any : payloads.fitting) fields.AddLengthDelimited(kDetailsField, any);
  std::string details;
  fields.SerializeToString(&details);
  return {code, message, details};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  google::protobuf::UnknownFieldSet fields;
  if (status.ok() || !fields.ParseFromString(status.error_details())) return converted;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    google::protobuf::Any any;
    if (field.number() == kDetailsField &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        any.ParseFromString(field.length_delimited()))
      converted.SetPayload(any.type_url(), absl::Cord(any.value()));
  }
  return converted;
}

}  // namespace feedline
