#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

// TFRecord files, compressed as a whole, as TensorFlow reads and writes them.
namespace feedline::snapshot {

enum class Codec : uint8_t { kNone, kSnappy, kGzip, kZlib };

// For a name as it stands in a snapshot's metadata.
std::optional<Codec> CodecNamed(std::string_view name);

// The size of the blocks that a stream of records is cut into. Each is compressed by itself, so
// that threads can share one file.
inline constexpr size_t kBlockBytes = size_t{256} << 10U;

// Gives `emit` the bytes of one record, whose payload is the pieces joined.
void FrameRecord(absl::Span<const std::string_view> pieces,
                 absl::FunctionRef<void(std::string_view)> emit);

struct PackedBlock {
  std::string bytes;
  size_t raw_size = 0;
  uint32_t raw_checksum = 0;
};

// `raw` is at most kBlockBytes long.
PackedBlock PackBlock(Codec codec, std::string raw);

// What goes before and after a file's blocks.
class Envelope {
 public:
  explicit Envelope(Codec codec);

  std::string Header() const;
  // For each block, in order.
  void Count(const PackedBlock& block);
  std::string Trailer() const;

 private:
  Codec codec_;
  uint32_t checksum_;
  size_t raw_size_ = 0;
};

// Whole files in memory. No records make no bytes.
std::string EncodeRecords(absl::Span<const std::string> records, Codec codec);
absl::StatusOr<std::vector<std::string>> DecodeRecords(std::string_view file, Codec codec);

}  // namespace feedline::snapshot
