#include "units/lanes/closing.h"

#include <algorithm>

namespace feedline {
namespace {

struct ClosingBatches {
  int64_t count() const { return full + std::ssize(short_ends); }

  // How many records the first `batches` hold.
  int64_t RecordsIn(int64_t batches) const {
    return batches <= full ? batches * size : short_ends[batches - full - 1];
  }

  int64_t size = 1;
  int64_t full = 0;
  // Where each of the batches after those ends.
  std::vector<int64_t> short_ends;
};

ClosingBatches ChooseBatches(int64_t records, const UnitPlan& plan, int64_t ranks) {
  // Only the tail knows what batches it will make, so one lane gets all the records.
  if (plan.batch_size == kIrregularBatches) return {.size = records, .full = records > 0 ? 1 : 0};
  ClosingBatches batches{.size = plan.batch_size, .full = records / plan.batch_size};
  if (plan.drops_remainder || plan.batch_size == 1) return batches;
  int64_t steps = batches.full / ranks;
  int64_t rest = records - steps * ranks * batches.size;
  int64_t shares = std::min(ranks, rest);
  // Too few for one step, so they share two with the records before them.
  if (rest > 0 && rest < ranks && steps > 0) {
    --steps;
    rest += ranks * batches.size;
    shares = 2 * ranks;
  }
  batches.full = steps * ranks;
  int64_t end = records - rest;
  for (int64_t share = 0; share < shares; ++share)
    batches.short_ends.push_back(end += rest / shares + (share < rest % shares ? 1 : 0));
  return batches;
}

// Hands out the leftovers' records, in order.
class LeftoverCutter {
 public:
  explicit LeftoverCutter(const std::vector<Leftover>& leftovers) : next_(leftovers.begin()) {}

  // There must be that many left.
  std::vector<Unit> Cut(int64_t records) {
    std::vector<Unit> pieces;
    while (records > 0) {
      const auto& [unit, size] = *next_;
      OffsetSet wanted;
      for (offset_ = unit.skip.FirstMissing(offset_); offset_ < size && records > 0;
           offset_ = unit.skip.FirstMissing(offset_)) {
        const int64_t end = std::min({size, unit.skip.NextRange(offset_), offset_ + records});
        wanted.Insert(offset_, end);
        records -= end - std::exchange(offset_, end);
      }
      if (!wanted.empty()) pieces.emplace_back(unit).skip = wanted.Complement(size);
      if (offset_ < size) break;
      ++next_;
      offset_ = 0;
    }
    return pieces;
  }

 private:
  std::vector<Leftover>::const_iterator next_;
  int64_t offset_ = 0;
};

}  // namespace

std::vector<ClosingLane> PlanClosing(const std::vector<Leftover>& leftovers, const UnitPlan& plan,
                                     int64_t ranks, int64_t lanes) {
  int64_t records = 0;
  for (const Leftover& leftover : leftovers)
    records += leftover.unit.skip.Complement(leftover.records).size();
  const ClosingBatches batches = ChooseBatches(records, plan, ranks);
  std::vector<ClosingLane> planned(std::min(lanes, batches.count()));
  LeftoverCutter cutter(leftovers);
  int64_t first = 0;
  for (int64_t lane = 0; lane < std::ssize(planned); ++lane) {
    const int64_t end = first + (batches.count() - first) / (std::ssize(planned) - lane);
    const int64_t before = batches.RecordsIn(first);
    planned[lane].pieces = cutter.Cut(batches.RecordsIn(end) - before);
    for (int64_t batch = std::max(first, batches.full); batch < end; ++batch)
      planned[lane].breaks.push_back(batches.RecordsIn(batch + 1) - before);
    first = end;
  }
  return planned;
}

}  // namespace feedline
