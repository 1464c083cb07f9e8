#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "feedline/engine.h"
#include "services/dispatcher/tables/state_context.h"

namespace feedline {

// Deals one source's splits in order, each once in each pass over the source.
//
// A state machine with no I/O, clock or lock. Reading the source can block, so the dealer only
// issues orders for what it wants fetched. It keeps some fetched splits in hand, to answer from.
class SplitDealer {
 public:
  static constexpr int64_t kFetchSize = 128;

  // The next part of the outcome of an order.
  struct Fetched {
    enum class Then : uint8_t { kMore, kDone, kEndOfPass, kError, kCouldNotReposition };

    // In the first part only: the source's length, and its place before these splits.
    std::optional<int64_t> size;
    std::string bookmark;
    std::vector<Split> splits;
    Then then = Then::kMore;
    absl::Status error;
  };

  SplitDealer() = default;
  // Goes on from where Save left off, over a source that is built afresh.
  explicit SplitDealer(const stored::Source& saved);
  void Save(stored::Source& saved) const;

  // Returns what a SplitSource would give a worker in `pass`, or nullopt if that has to be fetched
  // first.
  std::optional<absl::StatusOr<std::optional<Split>>> Take(int64_t pass);

  // Returns an order if one is due. Call it after every event.
  std::optional<FetchOrder> TakeFetch();
  void OnFetched(Fetched part);

  int64_t pass() const { return pass_; }
  std::optional<int64_t> size() const { return size_; }
  // How many splits of this pass have yet to be dealt, if that is known.
  std::optional<int64_t> remaining() const;

 private:
  struct Bookmark {
    int64_t position = 0;
    std::string bytes;
  };

  void BeginPass(int64_t pass);

  int64_t pass_ = 0;
  // How many splits of this pass have been dealt.
  int64_t position_ = 0;
  std::optional<int64_t> size_;
  // The first is at or before position_, and the others after it.
  std::list<Bookmark> bookmarks_{1};

  std::deque<Split> hand_;
  // These say what comes after the splits that are in hand.
  bool pass_ends_ = false;
  absl::Status error_;

  // Somebody has asked for a split of this pass.
  bool wanted_ = false;
  bool fetching_ = false;
  // Whether the source must be moved to the dealer's position before the next fetch. During a
  // fetch, it also means that the order under way belongs to a pass that is over.
  bool reposition_due_ = false;
};

}  // namespace feedline
