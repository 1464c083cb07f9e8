#include "loader/request_book.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace feedline::loader {

RequestBook::RequestBook(const Options& options)
    : options_(options), slots_(options.slots), wanted_depth_(options.least_depth) {}

int RequestBook::Add(const wire::BatchRequest& request, std::optional<int> slot) {
  const int chosen = slot.has_value() ? *slot : LeastLoaded();
  entries_.emplace(request.number(), Entry{chosen, request.payload()});
  ++slots_[chosen].unfinished;
  return chosen;
}

// Equals take turns.
int RequestBook::LeastLoaded() {
  const auto load = [this](int slot) {
    return std::pair(slots_[slot].retired, slots_[slot].unfinished);
  };
  int best = (last_chosen_ + 1) % options_.slots;
  for (int step = 2; step <= options_.slots; ++step) {
    const int slot = (last_chosen_ + step) % options_.slots;
    if (load(slot) < load(best)) best = slot;
  }
  return last_chosen_ = best;
}

bool RequestBook::Complete(int slot, wire::BatchResult& result) {
  const auto found = entries_.find(result.number());
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  if (entry.slot != slot || entry.result.has_value()) return false;
  size_t bytes = 1 + entry.payload.size() + result.note().size();
  for (const wire::BatchPart& part : result.parts()) bytes += part.size();
  result_bytes_ = std::max(bytes, result_bytes_ - result_bytes_ / 16);
  --slots_[slot].unfinished;
  ++slots_[slot].untaken;
  if (!options_.in_order) arrived_.push_back(result.number());
  entry.result = std::move(result);
  return true;
}

bool RequestBook::HasResult() const {
  return !arrived_.empty() || (!entries_.empty() && entries_.begin()->second.result.has_value());
}

std::optional<RequestBook::Taken> RequestBook::Take() {
  const auto next = arrived_.empty() ? entries_.begin() : entries_.find(arrived_.front());
  if (next == entries_.end()) return std::nullopt;
  Entry& entry = next->second;
  if (!entry.result.has_value()) return std::nullopt;
  Taken taken{entry.slot, *std::move(entry.result)};
  --slots_[taken.slot].untaken;
  entries_.erase(next);
  if (!arrived_.empty()) arrived_.pop_front();
  return taken;
}

std::optional<std::pair<int, uint64_t>> RequestBook::Awaited() const {
  if (entries_.empty()) return std::nullopt;
  return std::pair(entries_.begin()->second.slot, entries_.begin()->first);
}

std::optional<int> RequestBook::SlotToReplace() const {
  for (int index = 0; index < options_.slots; ++index) {
    const Slot& slot = slots_[index];
    if (slot.lost && slot.untaken == 0 && slot.unfinished > 0 &&
        (!options_.in_order || entries_.begin()->second.slot == index))
      return index;
  }
  return std::nullopt;
}

std::vector<wire::BatchRequest> RequestBook::Revive(int slot) {
  slots_[slot].lost = false;
  std::vector<wire::BatchRequest> requests;
  for (const auto& [number, entry] : entries_) {
    if (entry.slot != slot || entry.result.has_value()) continue;
    wire::BatchRequest& request = requests.emplace_back();
    request.set_number(number);
    request.set_payload(entry.payload);
  }
  return requests;
}

std::vector<uint64_t> RequestBook::NumbersOf(int slot) const {
  std::vector<uint64_t> numbers;
  for (const auto& [number, entry] : entries_) {
    if (entry.slot == slot) numbers.push_back(number);
  }
  return numbers;
}

std::vector<RequestBook::Taken> RequestBook::Retire(int slot) {
  std::vector<Taken> dropped;
  for (const uint64_t number : NumbersOf(slot)) {
    std::optional<wire::BatchResult> result = std::move(entries_.extract(number).mapped().result);
    if (result.has_value()) dropped.push_back({slot, *std::move(result)});
  }
  std::erase_if(arrived_, [this](uint64_t number) { return !entries_.contains(number); });
  slots_[slot] = {.lost = slots_[slot].lost, .retired = true};
  return dropped;
}

std::vector<RequestBook::Taken> RequestBook::Clear() {
  std::vector<Taken> dropped;
  for (int slot = 0; slot < options_.slots; ++slot) {
    std::ranges::move(Retire(slot), std::back_inserter(dropped));
    slots_[slot].retired = false;
  }
  return dropped;
}

size_t RequestBook::MostDepth() const {
  if (result_bytes_ == 0) return options_.least_depth;
  const size_t per_slot = std::min(kRequestsPerSlot, kBytesPerSlot / result_bytes_);
  return std::max(options_.least_depth, per_slot * slots_.size());
}

size_t RequestBook::depth() const { return std::min(wanted_depth_, MostDepth()); }

bool RequestBook::HasRoomToDeepen() const {
  // The trainer tops its requests up in runs, or may have no more to make.
  return 2 * entries_.size() > depth() && depth() < MostDepth();
}

bool RequestBook::Deepen() {
  const auto is_idle = [](const Slot& slot) { return slot.unfinished == 0 && !slot.retired; };
  if (!HasRoomToDeepen() || std::ranges::none_of(slots_, is_idle)) return false;
  wanted_depth_ = 2 * depth();
  return true;
}

}  // namespace feedline::loader
