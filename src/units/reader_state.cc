#include "units/reader_state.h"

#include <google/protobuf/io/coded_stream.h>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "units/reading.h"

namespace feedline {
namespace {

constexpr size_t kChecksumBytes = 4;

}  // namespace

std::string SealState(stored::ReaderState state) {
  state.set_version(kReaderStateVersion);
  std::string bytes = state.SerializeAsString();
  uint8_t checksum[kChecksumBytes];
  google::protobuf::io::CodedOutputStream::WriteLittleEndian32ToArray(
      static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), checksum);
  return bytes.append(std::begin(checksum), std::end(checksum));
}

absl::StatusOr<stored::ReaderState> UnsealState(std::string_view bytes) {
  if (bytes.size() < kChecksumBytes) return DamagedStateError();
  const std::string_view message = bytes.substr(0, bytes.size() - kChecksumBytes);
  stored::ReaderState state;
  if (static_cast<uint32_t>(absl::ComputeCrc32c(message)) != ChecksumOfState(bytes) ||
      !state.ParseFromString(message) || state.version() < 1)
    return DamagedStateError();
  if (state.version() == kReaderStateVersion) return state;
  return absl::FailedPreconditionError(
      absl::StrCat("The state has format version ", state.version(),
                   ", and this release reads up to ", kReaderStateVersion, ". Upgrade Feedline."));
}

uint32_t ChecksumOfState(std::string_view bytes) {
  uint32_t checksum = 0;
  google::protobuf::io::CodedInputStream::ReadLittleEndian32FromArray(
      reinterpret_cast<const uint8_t*>(bytes.data() + bytes.size() - kChecksumBytes), &checksum);
  return checksum;
}

}  // namespace feedline
