#include "services/dispatcher/splits/split_dealer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "reactor/macros.h"

namespace feedline {

SplitDealer::SplitDealer(const stored::Source& saved)
    : pass_(saved.pass()),
      position_(saved.position()),
      size_(saved.has_size() ? std::optional(saved.size()) : std::nullopt),
      bookmarks_{{saved.bookmark_position(), saved.bookmark()}},
      reposition_due_(true) {}

void SplitDealer::Save(stored::Source& saved) const {
  saved.set_pass(pass_);
  saved.set_position(position_);
  saved.set_bookmark(bookmarks_.front().bytes);
  saved.set_bookmark_position(bookmarks_.front().position);
  if (size_.has_value()) saved.set_size(*size_);
}

std::optional<absl::StatusOr<std::optional<Split>>> SplitDealer::Take(int64_t pass) {
  absl::StatusOr<std::optional<Split>> end_of_pass = std::optional<Split>();
  if (pass < pass_) return end_of_pass;
  // A pipeline with several sources may start one over before it has run out.
  if (pass > pass_) BeginPass(pass);
  wanted_ = true;
  if (hand_.empty()) {
    if (!error_.ok()) return std::exchange(error_, absl::OkStatus());
    if (!pass_ends_) return std::nullopt;
    BeginPass(pass_ + 1);
    return end_of_pass;
  }
  absl::StatusOr<std::optional<Split>> split = std::move(hand_.front());
  hand_.pop_front();
  ++position_;
  while (bookmarks_.size() > 1 && std::next(bookmarks_.begin())->position <= position_)
    bookmarks_.pop_front();
  return split;
}

std::optional<FetchOrder> SplitDealer::TakeFetch() {
  if (fetching_ || pass_ends_ || !error_.ok() || !wanted_ || std::ssize(hand_) > kFetchSize / 2)
    return std::nullopt;
  fetching_ = true;
  if (!std::exchange(reposition_due_, false)) return FetchOrder{.count = kFetchSize};
  const Bookmark& bookmark = bookmarks_.front();
  return FetchOrder{kFetchSize, true, bookmark.bytes, position_ - bookmark.position};
}

void SplitDealer::OnFetched(Fetched part) {
  using Then = Fetched::Then;
  FL_DCHECK(fetching_);
  fetching_ = part.then == Then::kMore;
  if (reposition_due_) return;
  if (part.size.has_value() && *part.size >= 0) size_ = part.size;
  if (!part.bookmark.empty())
    bookmarks_.push_back({position_ + std::ssize(hand_), std::move(part.bookmark)});
  std::ranges::move(part.splits, std::back_inserter(hand_));
  pass_ends_ = part.then == Then::kEndOfPass;
  reposition_due_ = part.then == Then::kCouldNotReposition;
  error_ = std::move(part.error);
  // A source that fails is asked again only for another request.
  if (!error_.ok()) wanted_ = false;
}

std::optional<int64_t> SplitDealer::remaining() const {
  if (pass_ends_) return std::ssize(hand_);
  if (!size_.has_value() || *size_ < position_ + std::ssize(hand_)) return std::nullopt;
  return *size_ - position_;
}

void SplitDealer::BeginPass(int64_t pass) {
  pass_ = pass;
  position_ = 0;
  bookmarks_.assign(1, {});
  hand_.clear();
  pass_ends_ = false;
  error_ = absl::OkStatus();
  wanted_ = false;
  reposition_due_ = true;
}

}  // namespace feedline
