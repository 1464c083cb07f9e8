#include "services/worker/lanes/lane_run.h"

#include <algorithm>
#include <utility>

#include "reactor/macros.h"

namespace feedline {
namespace {

// One that is on its way to a rank, and one for the ranks to place meanwhile.
constexpr int64_t kLeastWindow = 2;

}  // namespace

size_t LaneRun::BytesFrom(int64_t index) const {
  return index >= end() ? 0 : bytes_ - bytes_before_[std::max(index, first_) - first_];
}

bool LaneRun::HasRoom(int64_t passed, size_t max_bytes) const {
  return end() - std::max(passed, first_) < kLeastWindow || BytesFrom(passed) < max_bytes;
}

void LaneRun::Trim(int64_t passed) {
  for (; first_ < passed && !slots_.empty() && slots_.front().item.has_value(); ++first_) {
    source_->meter()->CountServed(1);
    slots_.pop_front();
    bytes_before_.pop_front();
  }
}

absl::Status LaneRun::Fill(size_t max_bytes) {
  ElementSource::Queue& queue = source_->queue();
  while (!ended_ && HasRoom(first_, max_bytes)) {
    const size_t room = max_bytes - std::min(BytesFrom(first_), max_bytes);
    std::vector<ElementSource::Item> items = queue.PopReady(std::max<size_t>(room, 1), SIZE_MAX);
    if (items.empty()) break;
    for (ElementSource::Item& item : items) {
      // Such an error stands for no records, and so could have no place in the order.
      if (item.label.empty()) FL_RETURN_IF_ERROR(item.element.status());
      Mark mark = supply_->MarkOf(item.label);
      mark.bytes = item.bytes();
      Add(mark, std::move(item));
    }
  }
  const ElementSource::Queue::Level level = queue.level();
  if (ended_ || !level.closed || level.items > 0) return absl::OkStatus();
  FL_RETURN_IF_ERROR(supply_->failure());
  if (!absl::IsOutOfRange(queue.end())) return queue.end();
  ended_ = true;
  Add(supply_->EndMark(), std::nullopt);
  return absl::OkStatus();
}

void LaneRun::Add(const Mark& mark, std::optional<ElementSource::Item> item) {
  Slot& slot = slots_.emplace_back(Slot{.checksum = mark.checksum(), .item = std::move(item)});
  PackMark(mark, slot.mark);
  bytes_before_.push_back(std::exchange(bytes_, bytes_ + mark.bytes));
}

}  // namespace feedline
