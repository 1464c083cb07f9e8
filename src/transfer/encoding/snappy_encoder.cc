#include "transfer/encoding/snappy_encoder.h"

#include <snappy.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "transfer/encoding/varint.h"

namespace feedline {
namespace {

// Snappy itself compresses 64 KiB at a time, with no reference across them. So fragments compressed
// apart and joined under one length are as small as the whole.
constexpr size_t kFragmentBytes = snappy::kBlockSize;
// Enough work to be worth waking a thread for.
constexpr size_t kFragmentsPerThread = 8;

// With this threshold, declining to compress costs at most about 5% more bytes.
constexpr double kWorthwhileRatio = 0.95;
constexpr double kWellWorthwhileRatio = 0.67;
// While compression is off, one fragment in this many is tried, to notice when the data changes.
constexpr unsigned kSampleOneIn = 16;
// The estimate covers about the last 256 fragments tried.
constexpr double kDecay = 1 - 1.0 / 256;

size_t FragmentCount(const absl::Cord& raw) {
  return (raw.size() + kFragmentBytes - 1) / kFragmentBytes;
}

size_t FragmentSize(const absl::Cord& raw, size_t index) {
  return std::min(kFragmentBytes, raw.size() - index * kFragmentBytes);
}

// Returns the fragment's tags and data, without the length that opens a block.
std::string CompressFragment(const absl::Cord& raw, size_t index) {
  absl::Cord fragment = raw.Subcord(index * kFragmentBytes, kFragmentBytes);
  const std::string_view flat = fragment.Flatten();
  std::string block;
  snappy::Compress(flat.data(), flat.size(), &block);
  // A copy, also to shed the room that was reserved for the worst case.
  return block.substr(google::protobuf::io::CodedOutputStream::VarintSize64(flat.size()));
}

}  // namespace

absl::Cord SnappyEncoder::AsLiteral(absl::Cord raw) {
  std::string header;
  AppendVarint(header, raw.size());
  if (!raw.empty()) {
    // The tag of a literal whose length, less one, follows in four little-endian bytes.
    header.push_back(static_cast<char>(63U << 2U));
    for (unsigned shift = 0; shift < 32; shift += 8) {
      header.push_back(static_cast<char>((raw.size() - 1) >> shift));
    }
  }
  raw.Prepend(header);
  return raw;
}

absl::Cord SnappyEncoder::Encode(absl::Cord raw, SnappyEffort effort) {
  if (effort == SnappyEffort::kNone) return AsLiteral(std::move(raw));
  if (!Pays(effort)) Sample(raw);
  return Pays(effort) ? Compress(raw) : AsLiteral(std::move(raw));
}

absl::Cord SnappyEncoder::Compress(const absl::Cord& raw) {
  static const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::string> fragments(FragmentCount(raw));
  const size_t threads = std::clamp<size_t>(fragments.size() / kFragmentsPerThread, 1, cores);
  pool_.ParallelFor(fragments.size(), threads - 1,
                    [&](size_t i) { fragments[i] = CompressFragment(raw, i); });

  std::string header;
  AppendVarint(header, raw.size());
  absl::Cord block(header);
  for (size_t i = 0; i < fragments.size(); ++i) {
    Record(FragmentSize(raw, i), fragments[i].size());
    block.Append(std::move(fragments[i]));
  }
  return block;
}

void SnappyEncoder::Sample(const absl::Cord& raw) {
  for (size_t i = 0; i < FragmentCount(raw); ++i) {
    if (sampler_() % kSampleOneIn == 0)
      Record(FragmentSize(raw, i), CompressFragment(raw, i).size());
  }
}

void SnappyEncoder::Record(size_t raw_bytes, size_t compressed_bytes) {
  raw_bytes_ = raw_bytes_ * kDecay + static_cast<double>(raw_bytes);
  compressed_bytes_ = compressed_bytes_ * kDecay + static_cast<double>(compressed_bytes);
}

// True at first, so that the first element gives an estimate.
bool SnappyEncoder::Pays(SnappyEffort effort) const {
  const double ratio = effort == SnappyEffort::kIfItPays ? kWorthwhileRatio : kWellWorthwhileRatio;
  return effort == SnappyEffort::kAlways || compressed_bytes_ <= ratio * raw_bytes_;
}

}  // namespace feedline
