#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

#include "absl/strings/cord.h"
#include "feedline/blocking_pool.h"

namespace feedline {

// How much work to put into compressing. A client that expects Snappy gets a valid block in every
// case.
enum class SnappyEffort : uint8_t {
  // One literal around the borrowed bytes: no copy, and no saving.
  kNone,
  // Real compression while this stream's data shrinks enough, and otherwise kNone.
  kIfItPays,
  // Like kIfItPays, but the data must shrink more. It is for streams, which are far faster than
  // Snappy.
  kIfItPaysWell,
  kAlways,
};

// Turns one stream's elements into raw Snappy blocks. Used by one thread at a time.
class SnappyEncoder {
 public:
  // Large inputs are compressed on `pool`'s threads as well as on the caller's.
  explicit SnappyEncoder(BlockingPool& pool) : pool_(pool) {}

  // `raw` is shorter than 4 GiB.
  absl::Cord Encode(absl::Cord raw, SnappyEffort effort);

  // What kNone does.
  static absl::Cord AsLiteral(absl::Cord raw);

 private:
  absl::Cord Compress(const absl::Cord& raw);
  void Sample(const absl::Cord& raw);
  void Record(size_t raw_bytes, size_t compressed_bytes);
  bool Pays(SnappyEffort effort) const;

  BlockingPool& pool_;
  // Decaying sums over the fragments compressed lately.
  double raw_bytes_ = 0;
  double compressed_bytes_ = 0;
  // Random rather than periodic, since data can be periodic too.
  std::minstd_rand sampler_;
};

}  // namespace feedline
