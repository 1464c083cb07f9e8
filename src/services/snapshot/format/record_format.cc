#include "services/snapshot/format/record_format.h"

#include <google/protobuf/io/coded_stream.h>
#include <snappy.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/numeric/bits.h"
#include "reactor/macros.h"

namespace feedline::snapshot {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kSnappyPrefixBytes = 4;

// Returns the lowest `size` bytes of `value`.
std::string LittleEndian(uint64_t value, size_t size) {
  std::array<uint8_t, sizeof(value)> bytes{};
  google::protobuf::io::CodedOutputStream::WriteLittleEndian64ToArray(value, bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string BigEndian32(uint32_t value) { return LittleEndian(absl::byteswap(value), 4); }

uint64_t FromLittleEndian(std::string_view given) {
  std::array<uint8_t, sizeof(uint64_t)> bytes{};
  std::ranges::copy(given, bytes.begin());
  uint64_t value = 0;
  google::protobuf::io::CodedInputStream::ReadLittleEndian64FromArray(bytes.data(), &value);
  return value;
}

std::string MaskedChecksum(absl::crc32c_t crc) {
  return LittleEndian(std::rotr(static_cast<uint32_t>(crc), 15) + 0xa282ead8U, kChecksumBytes);
}

const Bytef* ZlibBytes(std::string_view bytes) {
  return reinterpret_cast<const Bytef*>(bytes.data());
}

// Deflate blocks that end on a byte and refer to nothing before them, so that any can follow.
std::string Deflate(std::string_view raw) {
  // What TensorFlow uses.
  constexpr int kMemoryLevel = 9;
  // deflateBound leaves out the empty block with which a flush ends.
  constexpr size_t kFlushBytes = 16;
  z_stream stream{};
  ABSL_CHECK_EQ(deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, kMemoryLevel,
                             Z_DEFAULT_STRATEGY),
                Z_OK);
  std::string packed(deflateBound(&stream, raw.size()) + kFlushBytes, '\0');
  stream.next_in = ZlibBytes(raw);
  stream.avail_in = raw.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  ABSL_CHECK(deflate(&stream, Z_SYNC_FLUSH) == Z_OK && stream.avail_out > 0);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

absl::Status Corrupt() { return absl::DataLossError("It is cut short or corrupt."); }

absl::StatusOr<std::string> Inflate(std::string_view file) {
  constexpr int kEitherEnvelope = 32;
  z_stream stream{};
  ABSL_CHECK_EQ(inflateInit2(&stream, MAX_WBITS + kEitherEnvelope), Z_OK);
  const absl::Cleanup ender = [&stream] { inflateEnd(&stream); };
  std::string raw;
  int result = Z_OK;
  while (result == Z_OK) {
    raw.resize(stream.total_out + kBlockBytes);
    stream.next_in = ZlibBytes(file.substr(stream.total_in));
    stream.avail_in = std::min(file.size() - stream.total_in, kBlockBytes);
    stream.next_out = reinterpret_cast<Bytef*>(&raw[stream.total_out]);
    stream.avail_out = kBlockBytes;
    result = inflate(&stream, Z_NO_FLUSH);
  }
  if (result != Z_STREAM_END) return Corrupt();
  raw.resize(stream.total_out);
  return raw;
}

absl::StatusOr<std::string> Unsnap(std::string_view file) {
  std::string raw;
  for (std::string block; !file.empty(); raw += block) {
    if (file.size() < kSnappyPrefixBytes) return Corrupt();
    const size_t size =
        absl::byteswap<uint32_t>(FromLittleEndian(file.substr(0, kSnappyPrefixBytes)));
    file.remove_prefix(kSnappyPrefixBytes);
    const std::string_view packed = file.substr(0, size);
    // Checked first, since Uncompress allocates whatever length the block claims.
    if (size > file.size() || !snappy::IsValidCompressedBuffer(packed.data(), packed.size()) ||
        !snappy::Uncompress(packed.data(), packed.size(), &block)) {
      return Corrupt();
    }
    file.remove_prefix(size);
  }
  return raw;
}

// Takes `size` bytes and their checksum from the front of `raw`.
absl::StatusOr<std::string_view> TakeChecked(std::string_view& raw, size_t size) {
  if (raw.size() < kChecksumBytes || size > raw.size() - kChecksumBytes) return Corrupt();
  const std::string_view bytes = raw.substr(0, size);
  if (raw.substr(size, kChecksumBytes) != MaskedChecksum(absl::ComputeCrc32c(bytes)))
    return Corrupt();
  raw.remove_prefix(size + kChecksumBytes);
  return bytes;
}

}  // namespace

std::optional<Codec> CodecNamed(std::string_view name) {
  if (name.empty()) return Codec::kNone;
  if (name == "SNAPPY") return Codec::kSnappy;
  if (name == "GZIP") return Codec::kGzip;
  if (name == "ZLIB") return Codec::kZlib;
  return std::nullopt;
}

void FrameRecord(absl::Span<const std::string_view> pieces,
                 absl::FunctionRef<void(std::string_view)> emit) {
  size_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  const std::string length = LittleEndian(size, kLengthBytes);
  emit(length + MaskedChecksum(absl::ComputeCrc32c(length)));
  absl::crc32c_t crc{0};
  for (std::string_view piece : pieces) {
    // In parts, so that `emit` finds each in the processor's cache.
    for (std::string_view part; !piece.empty(); piece.remove_prefix(part.size())) {
      part = piece.substr(0, kBlockBytes);
      crc = absl::ExtendCrc32c(crc, part);
      emit(part);
    }
  }
  emit(MaskedChecksum(crc));
}

PackedBlock PackBlock(Codec codec, std::string raw) {
  PackedBlock block{.raw_size = raw.size()};
  switch (codec) {
    case Codec::kNone:
      block.bytes = std::move(raw);
      break;
    case Codec::kSnappy: {
      size_t size = snappy::MaxCompressedLength(raw.size());
      block.bytes.resize(kSnappyPrefixBytes + size);
      snappy::RawCompress(raw.data(), raw.size(), &block.bytes[kSnappyPrefixBytes], &size);
      block.bytes.resize(kSnappyPrefixBytes + size);
      block.bytes.replace(0, kSnappyPrefixBytes, BigEndian32(size));
      break;
    }
    case Codec::kGzip:
    case Codec::kZlib:
      block.bytes = Deflate(raw);
      block.raw_checksum = codec == Codec::kGzip ? crc32_z(0, ZlibBytes(raw), raw.size())
                                                 : adler32_z(1, ZlibBytes(raw), raw.size());
      break;
  }
  return block;
}

Envelope::Envelope(Codec codec) : codec_(codec), checksum_(codec == Codec::kZlib ? 1 : 0) {}

// RFC 1952 and RFC 1950: deflate with a 32 KiB window, and nothing optional.
std::string Envelope::Header() const {
  if (codec_ == Codec::kGzip) return {"\x1f\x8b\x08\0\0\0\0\0\0\x03", 10};
  return codec_ == Codec::kZlib ? "\x78\x9c" : "";
}

void Envelope::Count(const PackedBlock& block) {
  raw_size_ += block.raw_size;
  const auto size = static_cast<z_off_t>(block.raw_size);
  if (codec_ == Codec::kGzip) checksum_ = crc32_combine(checksum_, block.raw_checksum, size);
  if (codec_ == Codec::kZlib) checksum_ = adler32_combine(checksum_, block.raw_checksum, size);
}

std::string Envelope::Trailer() const {
  const std::string last_block("\x03\0", 2);
  if (codec_ == Codec::kGzip)
    return last_block + LittleEndian(checksum_, 4) + LittleEndian(raw_size_, 4);
  return codec_ == Codec::kZlib ? last_block + BigEndian32(checksum_) : "";
}

std::string EncodeRecords(absl::Span<const std::string> records, Codec codec) {
  std::string raw;
  for (const std::string_view record : records)
    FrameRecord({record}, [&raw](std::string_view bytes) { raw += bytes; });
  if (codec == Codec::kNone || raw.empty()) return raw;
  Envelope envelope(codec);
  std::string file = envelope.Header();
  for (size_t start = 0; start < raw.size(); start += kBlockBytes) {
    const PackedBlock block = PackBlock(codec, raw.substr(start, kBlockBytes));
    envelope.Count(block);
    file += block.bytes;
  }
  return std::move(file) + envelope.Trailer();
}

absl::StatusOr<std::vector<std::string>> DecodeRecords(std::string_view file, Codec codec) {
  std::string unpacked;
  if (codec != Codec::kNone && !file.empty()) {
    FL_ASSIGN_OR_RETURN(unpacked, codec == Codec::kSnappy ? Unsnap(file) : Inflate(file));
    file = unpacked;
  }
  std::vector<std::string> records;
  while (!file.empty()) {
    FL_ASSIGN_OR_RETURN(const std::string_view length, TakeChecked(file, kLengthBytes));
    FL_ASSIGN_OR_RETURN(const std::string_view payload,
                        TakeChecked(file, FromLittleEndian(length)));
    records.emplace_back(payload);
  }
  return records;
}

}  // namespace feedline::snapshot
