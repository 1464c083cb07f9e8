#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/str_format.h"
#include "simulation/world.h"
#include "units/plan.h"

namespace feedline::simulation {

// Says where a record comes from. Its number spells that out in decimal digits.
struct ModelRecord {
  static constexpr int64_t kParts = 10;
  static constexpr int64_t kPositions = 100'000'000;
  static constexpr int64_t kLaps = 100'000;
  static constexpr int64_t kInputs = 10;

  static ModelRecord Of(int64_t number) {
    const int64_t laps = number / kParts / kPositions;
    return {laps / kLaps / kInputs, laps / kLaps % kInputs, laps % kLaps,
            number / kParts % kPositions, number % kParts};
  }

  int64_t number() const {
    ABSL_CHECK(position < kPositions && lap < kLaps);
    return (((shard * kInputs + input) * kLaps + lap) * kPositions + position) * kParts + part;
  }

  int64_t shard = 0;
  int64_t input = 0;
  int64_t lap = 0;
  int64_t position = 0;
  int64_t part = 0;
};

// Only records of one bucket may share a batch.
struct ModelBucket {
  auto operator<=>(const ModelBucket&) const = default;

  int64_t shard = 0;
  // Always 0 if batches span laps.
  int64_t lap = 0;
  int64_t key = 0;
};

// A random pipeline's shape, and the records that it gives locally.
class ModelDataset {
 public:
  struct Input {
    // The positions in one pass. An endless input repeats that pass.
    int64_t size = 0;
    bool endless = false;
    bool size_is_known = true;
  };

  // `shards` is above 0 for static sharding, where each has the same shape and records of its own.
  ModelDataset(World& world, int static_shards, bool for_lanes = false)
      : shards(std::max(static_shards, 1)),
        batch_size(world.OneIn(3) ? 1 : 2 + world.Below(4)),
        keys(batch_size > 1 && world.OneIn(3) ? 2 + world.Below(2) : 1),
        drops_remainder(batch_size > 1 && world.OneIn(2)),
        expands_(world.OneIn(2)),
        sparse_(for_lanes && expands_ && world.OneIn(4)),
        salt_(world.Below(1 << 30)) {
    const int endlessness = static_shards > 0 ? 2 : world.Below(16);
    plan_.laps = endlessness == 0 ? kEndlessSize : std::array{1, 1, 2, 3}[world.Below(4)];
    if (endlessness == 1) plan_.laps = 1;
    plan_.batches_span_laps = world.OneIn(2);
    plan_.one_worker = world.OneIn(10);
    plan_.batch_size = keys > 1 ? kIrregularBatches : batch_size;
    plan_.drops_remainder = drops_remainder;
    // The real engine does not sample into buckets in a lane.
    inputs.resize(world.OneIn(3) && (!for_lanes || keys == 1) ? 2 + world.Below(2) : 1);
    const auto pieces = static_cast<int>(std::ssize(inputs) * laps_to_check() * shards);
    const auto most_positions =
        static_cast<int>(2 + (sparse_ ? 400 : 20) * (1 + batch_size) / pieces);
    for (Input& input : inputs) {
      input.endless = endlessness == 1 && &input == inputs.data();
      input.size = world.Below(world.OneIn(5) ? 4 : most_positions) + int{input.endless};
      input.size_is_known = !world.OneIn(3);
      UnitPlan::Input& planned = plan_.inputs.emplace_back();
      planned.size = input.size_is_known ? input.size : kUnknownSize;
      planned.tally = input.size;
      if (input.endless) planned = {.size = kEndlessSize, .pass_size = input.size};
      planned.least_positions = 1 + world.Below(4);
      planned.expands = expands_;
      planned.step = world.OneIn(2) ? batch_size : 1;
    }
  }

  const UnitPlan& plan() const { return plan_; }
  // All of them, or the first if there is no last.
  int64_t laps_to_check() const { return std::max<int64_t>(plan_.laps, 1); }

  // The body filters some positions out, and expands others.
  int64_t PartsAt(int64_t input, int64_t position) const {
    const uint32_t hash = Hash(input + 4 * (position % inputs[input].size));
    if (sparse_ && hash / 3 % 20 != 0) return 0;
    return expands_ ? hash % 3 : 1;
  }

  bool IsBarren(int64_t input) const {
    for (int64_t position = 0; position < inputs[input].size; ++position) {
      if (PartsAt(input, position) > 0) return false;
    }
    return true;
  }

  // The records of a lap. Of an endless input, those of its first pass.
  std::vector<ModelRecord> RecordsOf(int64_t shard, int64_t lap) const {
    std::vector<ModelRecord> records;
    for (int64_t input = 0; input < std::ssize(inputs); ++input) {
      for (int64_t position = 0; position < inputs[input].size; ++position) {
        for (int64_t part = 0; part < PartsAt(input, position); ++part)
          records.push_back({shard, input, lap, position, part});
      }
    }
    return records;
  }

  ModelBucket BucketOf(ModelRecord record) const {
    // Each lap then has the same batches.
    const int64_t lap = plan_.batches_span_laps ? 0 : std::exchange(record.lap, 0);
    return {record.shard, lap, Hash(record.number()) % keys};
  }

  // Whether the bucket's records go on for ever.
  bool has_endless_buckets() const {
    return (inputs[0].endless && !IsBarren(0)) ||
           (plan_.laps == kEndlessSize && plan_.batches_span_laps && !RecordsOf(0, 0).empty());
  }

  // How many of the bucket's records fill no batch locally.
  int64_t RemainderOf(const ModelBucket& bucket) const {
    return has_endless_buckets() ? 0 : SizeOf(bucket) % batch_size;
  }

  // Whether it has an endless repeat, which may yet turn out to be empty.
  bool may_be_endless() const { return plan_.laps == kEndlessSize || inputs[0].endless; }

  // Locally, an endless repeat ends if a pass gives no element.
  bool ends() const {
    if (has_endless_buckets()) return false;
    for (int64_t key = 0; key < keys && plan_.laps == kEndlessSize; ++key) {
      if (SizeOf({.key = key}) >= (drops_remainder ? batch_size : 1)) return false;
    }
    return true;
  }

  uint32_t Hash(int64_t value) const {
    uint64_t mixed = (static_cast<uint64_t>(value) + salt_) * 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 29U)) * 0xBF58476D1CE4E5B9U;
    return static_cast<uint32_t>(mixed >> 32U);
  }

  std::string Describe() const {
    std::string text = absl::StrFormat(
        "%d shards, %d laps, spanned %d, one worker %d, batches of %d, %d keys, drops %d, inputs:",
        shards, plan_.laps, plan_.batches_span_laps, plan_.one_worker, batch_size, keys,
        drops_remainder);
    for (size_t i = 0; i < inputs.size(); ++i)
      absl::StrAppendFormat(&text, " %d planned as %d", inputs[i].size, plan_.inputs[i].size);
    return text;
  }

  const int64_t shards;
  const int64_t batch_size;
  const int64_t keys;
  const bool drops_remainder;
  std::vector<Input> inputs;

 private:
  int64_t SizeOf(const ModelBucket& bucket) const {
    int64_t size = 0;
    for (int64_t lap = 0; lap < (plan_.batches_span_laps ? laps_to_check() : 1); ++lap) {
      size += std::ranges::count(RecordsOf(bucket.shard, bucket.lap + lap), bucket,
                                 [this](const ModelRecord& record) { return BucketOf(record); });
    }
    return size;
  }

  const bool expands_;
  // Most positions give no record.
  const bool sparse_;
  const uint64_t salt_;
  UnitPlan plan_;
};

}  // namespace feedline::simulation
