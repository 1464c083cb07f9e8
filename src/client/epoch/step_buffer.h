#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "client/delivery/inbox.h"
#include "units/lanes/sequence.h"

namespace feedline {

// Holds a rank's elements from when their steps are known until the trainer takes them. They arrive
// in any order, and enter the inbox in the order of their steps. Used only on the client's loop.
class StepBuffer {
 public:
  // `on_taken` is as for Inbox::LinkQueue.
  StepBuffer(Inbox& inbox, std::function<void(bool)> on_taken)
      : inbox_(inbox), queue_(std::make_shared<Inbox::LinkQueue>(std::move(on_taken))) {}

  // These two include what is in the inbox, as of the last CountSteps.
  size_t bytes() const { return bytes_; }
  size_t size() const { return slots_.size(); }

  // The first share that has not entered the inbox, or null.
  const Sequence::Share* next() const {
    return released_ < slots_.size() ? &slots_[released_].share : nullptr;
  }

  void Expect(const Sequence::Share& share) {
    slots_.push_back({share});
    bytes_ += share.bytes;
  }

  void Withdraw(int64_t first_step) {
    for (; !slots_.empty() && slots_.back().share.step >= first_step; slots_.pop_back())
      bytes_ -= slots_.back().share.bytes;
  }

  // Stores the element of a step that is expected.
  void Fill(int64_t step, ReceivedElement element) {
    // A rank misses a step only at the end of a lap, so the first guess is nearly always right.
    auto place = std::min<size_t>(step - slots_.front().share.step, slots_.size() - 1);
    while (slots_[place].share.step > step) --place;
    slots_[place].element = std::move(element);
  }

  // Moves what it can into the inbox.
  void Release(int64_t sure_steps) {
    std::vector<ReceivedElement> elements;
    for (; released_ < slots_.size(); ++released_) {
      Slot& slot = slots_[released_];
      if (!slot.element.has_value() || slot.share.step >= sure_steps) break;
      elements.push_back(*std::move(slot.element));
    }
    inbox_.Push(queue_, std::move(elements));
  }

  // Returns how many steps the trainer has taken.
  int64_t CountSteps() {
    for (const int64_t taken = inbox_.Report(*queue_, bytes_ / 4); counted_ < taken; ++counted_) {
      steps_ = slots_.front().share.step + 1;
      bytes_ -= slots_.front().share.bytes;
      slots_.pop_front();
      --released_;
    }
    return steps_;
  }

 private:
  struct Slot {
    Sequence::Share share;
    std::optional<ReceivedElement> element;
  };

  Inbox& inbox_;
  const std::shared_ptr<Inbox::LinkQueue> queue_;
  std::deque<Slot> slots_;
  // How many of those are in the inbox.
  size_t released_ = 0;
  size_t bytes_ = 0;
  int64_t counted_ = 0;
  int64_t steps_ = 0;
};

}  // namespace feedline
