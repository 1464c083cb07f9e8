#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "simulation/lanes/simulated_training.h"

namespace feedline::simulation {

// Compares the steps that ranks took with what the dataset gives locally.
class StepAudit {
 public:
  // `most_ranks` is the most that there have been.
  StepAudit(World& world, const ModelDataset& dataset, Remainder remainder, int64_t most_ranks)
      : world_(world), dataset_(dataset), remainder_(remainder), most_ranks_(most_ranks) {
    if (remainder == Remainder::kSpread && dataset.drops_remainder) remainder_ = Remainder::kDrop;
  }

  bool drops_steps() const { return remainder_ == Remainder::kDrop; }

  // `ended` says that the ranks came to the epoch's end.
  void Check(const SimulatedTraining& training, bool ended) {
    const Steps& steps = training.steps();
    for (const std::vector<std::string>& step : steps) {
      const bool is_whole = std::ranges::count(step, "") == 0 &&
                            (std::ssize(step) == training.ranks() || training.has_resized());
      world_.Expect(is_whole || (remainder_ == Remainder::kKeep && &step == &steps.back()),
                    "the ranks have unequal steps");
      const std::set<std::string> elements(step.begin(), step.end());
      const int64_t earlier_lap = lap_;
      int64_t records = 0;
      for (const std::string& element : elements) records += element.empty() ? 0 : Count(element);
      // The step before could have shared its records, unless other ranks took it.
      const bool could_share = lap_ == earlier_lap && !training.has_resized();
      if (elements.size() < step.size()) CheckPadding(records >= std::ssize(step) || could_share);
    }
    if (ended) CheckNothingIsMissing();
  }

 private:
  // Returns the number of the element's records.
  int64_t Count(const std::string& element) {
    std::set<ModelBucket> buckets;
    int64_t size = 0;
    for (const std::string_view word : absl::StrSplit(element, ' ')) {
      int64_t number = 0;
      ABSL_CHECK(absl::SimpleAtoi(word, &number)) << element;
      world_.Expect(taken_.insert(number).second, absl::StrCat("a record was repeated: ", number));
      buckets.insert(dataset_.BucketOf(ModelRecord::Of(number)));
      ++size;
    }
    world_.Expect(buckets.size() == 1, "a batch spans laps, which it does not locally");
    lap_ = buckets.begin()->lap;
    if (size < dataset_.batch_size && !can_spread()) {
      const ModelBucket bucket = *buckets.begin();
      world_.Expect(!dataset_.drops_remainder && size == dataset_.RemainderOf(bucket) &&
                        short_batches_.insert(bucket).second,
                    "there is a short batch that the pipeline does not make locally");
    }
    return size;
  }

  bool can_spread() const {
    return remainder_ == Remainder::kSpread && dataset_.plan().batch_size > 1 &&
           !dataset_.plan().one_worker;
  }

  void CheckPadding(bool had_enough_records) {
    const bool must_pad =
        remainder_ == Remainder::kSpread && (!can_spread() || !had_enough_records);
    world_.Expect(must_pad || remainder_ == Remainder::kPad, "a step was padded without need");
  }

  void CheckNothingIsMissing() {
    // By the laps that may share a batch.
    std::map<int64_t, std::map<ModelBucket, int64_t>> missing;
    for (int64_t lap = 0; lap < dataset_.laps_to_check(); ++lap) {
      for (const ModelRecord& record : dataset_.RecordsOf(0, lap)) {
        const ModelBucket bucket = dataset_.BucketOf(record);
        if (taken_.erase(record.number()) == 0) ++missing[bucket.lap][bucket];
      }
    }
    world_.Expect(taken_.empty(), "a record was made up");
    for (const auto& [lap, buckets] : missing) {
      int64_t elements = 0;
      for (const auto& [bucket, records] : buckets)
        elements += (records + (dataset_.drops_remainder ? 0 : dataset_.batch_size - 1)) /
                    dataset_.batch_size;
      world_.Expect(elements < (drops_steps() ? most_ranks_ : 1), "a record was lost");
    }
  }

  World& world_;
  const ModelDataset& dataset_;
  Remainder remainder_;
  const int64_t most_ranks_;
  // That of the latest element.
  int64_t lap_ = INT64_MIN;
  std::set<int64_t> taken_;
  std::set<ModelBucket> short_batches_;
};

}  // namespace feedline::simulation
