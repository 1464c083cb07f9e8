#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "simulation/units/model_dataset.h"

namespace feedline::simulation {

// Compares what the trainers got with what the dataset gives locally. Readers have numbers.
class DeliveryAudit {
 public:
  DeliveryAudit(World& world, const ModelDataset& dataset) : world_(world), dataset_(dataset) {
    for (int64_t shard = 0; shard < dataset.shards; ++shard) {
      for (int64_t lap = 0; lap < dataset.laps_to_check(); ++lap) {
        for (const ModelRecord& record : dataset.RecordsOf(shard, lap)) Require(record);
      }
    }
  }

  // Of endless data, only such records are looked for.
  void Require(const ModelRecord& record) { required_.insert(record.number()); }

  // `element` lists the numbers of its records.
  void OnTaken(int reader, std::string_view element) {
    std::set<ModelBucket> buckets;
    int64_t size = 0;
    for (const std::string_view word : absl::StrSplit(element, ' ')) {
      int64_t number = 0;
      ABSL_CHECK(absl::SimpleAtoi(word, &number)) << element;
      takers_[number].push_back(reader);
      buckets.insert(dataset_.BucketOf(ModelRecord::Of(number)));
      ++size;
    }
    world_.Expect(buckets.size() == 1, "a batch spans laps, which it does not locally");
    if (size < dataset_.batch_size) short_batches_[*buckets.begin()].push_back({reader, size});
  }

  // The reader has had an error, or has gone without being able to say what it took. So what it
  // took may go to one more.
  void Excuse(int reader) { excused_.insert(reader); }

  // Returns a required record that no trainer has, unless the pipeline drops as many locally.
  std::optional<int64_t> FindMissing() const {
    std::map<ModelBucket, int64_t> missing;
    for (const int64_t number : required_) {
      if (takers_.contains(number)) continue;
      const ModelBucket bucket = dataset_.BucketOf(ModelRecord::Of(number));
      if (!dataset_.drops_remainder || ++missing[bucket] > dataset_.RemainderOf(bucket))
        return number;
    }
    return std::nullopt;
  }

  // Returns a record that was handed over twice with no excuse.
  std::optional<int64_t> FindRepeated() const {
    const auto counts = [this](int reader) { return !excused_.contains(reader); };
    for (const auto& [number, takers] : takers_) {
      if (std::ranges::count_if(takers, counts) > 1) return number;
    }
    return std::nullopt;
  }

  // With nothing missing or repeated, these short batches are the only way to divide the records.
  void CheckNothingIsExtra() const {
    if (const std::optional<int64_t> repeated = FindRepeated())
      world_.Expect(false, absl::StrCat("a record was repeated: ", *repeated));
    const auto counts = [this](int reader) { return !excused_.contains(reader); };
    const bool ends = dataset_.ends();
    for (const auto& [number, takers] : takers_) {
      if (ends && !required_.contains(number))
        world_.Expect(false, absl::StrCat("a record was made up: ", number));
    }
    for (const auto& [bucket, batches] : short_batches_) {
      const int64_t local_size = dataset_.drops_remainder ? 0 : dataset_.RemainderOf(bucket);
      world_.Expect(
          std::ranges::count_if(batches, counts, &ShortBatch::reader) <= 1 &&
              std::ranges::count(batches, local_size, &ShortBatch::size) == std::ssize(batches),
          "there is a short batch that the pipeline does not make locally");
    }
  }

 private:
  struct ShortBatch {
    int reader = 0;
    int64_t size = 0;
  };

  World& world_;
  const ModelDataset& dataset_;
  std::set<int64_t> required_;
  std::map<int64_t, std::vector<int>> takers_;
  std::map<ModelBucket, std::vector<ShortBatch>> short_batches_;
  std::set<int> excused_;
};

}  // namespace feedline::simulation
