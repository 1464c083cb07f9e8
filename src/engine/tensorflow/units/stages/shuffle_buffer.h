#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>

#include "tensorflow/core/lib/random/philox_random.h"
#include "tensorflow/core/lib/random/random_distributions.h"

namespace feedline::tf_units {

// The stream of 32-bit numbers that tf.data draws from a pair of seeds.
class SeededBits {
 public:
  // The adapter's own Skip would take time in proportion to `skipped`.
  SeededBits(uint64_t seed, uint64_t seed2, uint64_t skipped = 0) : philox_(seed, seed2) {
    philox_.Skip(skipped / Philox::kResultElementCount);
    for (uint64_t i = 0; i < skipped % Philox::kResultElementCount; ++i) bits_();
  }
  SeededBits(const SeededBits&) = delete;
  SeededBits& operator=(const SeededBits&) = delete;

  uint32_t Next() { return bits_(); }

 private:
  using Philox = tensorflow::random::PhiloxRandom;

  Philox philox_;
  tensorflow::random::SingleSampleAdapter<Philox> bits_{&philox_};
};

// If it is filled before each Take, it gives the order that tf.data's shuffle gives.
template <typename Item>
class ShuffleBuffer {
 public:
  ShuffleBuffer(int64_t capacity, uint64_t seed, uint64_t seed2)
      : capacity_(capacity), bits_(seed, seed2) {}

  bool empty() const { return items_.empty(); }
  bool full() const { return std::cmp_greater_equal(items_.size(), capacity_); }

  void Add(Item item) { items_.push_back(std::move(item)); }

  Item Take() {
    std::swap(items_.front(), items_[bits_.Next() % items_.size()]);
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  // Takes the oldest of the items with the least rank, and draws nothing.
  template <typename Rank>
  Item TakeLeast(const Rank& rank) {
    const auto least = std::ranges::min_element(items_, {}, rank);
    Item item = std::move(*least);
    items_.erase(least);
    return item;
  }

 private:
  const int64_t capacity_;
  SeededBits bits_;
  std::deque<Item> items_;
};

}  // namespace feedline::tf_units
