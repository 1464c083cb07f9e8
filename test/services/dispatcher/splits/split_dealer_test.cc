#include "services/dispatcher/splits/split_dealer.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "support/testing.h"

namespace feedline {
namespace {

class SplitDealerTest : public testing::Test {
 protected:
  using Then = SplitDealer::Fetched::Then;

  // The split, or "end", "error" or "wait".
  std::string Take(int64_t pass) {
    const auto taken = dealer_.Take(pass);
    if (!taken.has_value()) return "wait";
    if (!taken->ok()) return "error";
    return (*taken)->value_or("end");
  }

  // "none", "read", or where to go first.
  std::string TakeFetch() {
    const auto fetch = dealer_.TakeFetch();
    if (!fetch.has_value()) return "none";
    return fetch->reposition ? absl::StrCat("from ", fetch->bookmark, "+", fetch->skip) : "read";
  }

  void Supply(std::vector<Split> splits, Then then, std::string bookmark = "") {
    dealer_.OnFetched({.bookmark = std::move(bookmark),
                       .splits = std::move(splits),
                       .then = then,
                       .error = then >= Then::kError ? absl::DataLossError("") : absl::OkStatus()});
  }

  SplitDealer dealer_;
};

TEST_F(SplitDealerTest, FetchesOnlyOnceAskedAndEndsThePassForEveryone) {
  EXPECT_EQ(TakeFetch(), "none");
  EXPECT_EQ(Take(0), "wait");
  EXPECT_EQ(TakeFetch(), "read");
  EXPECT_EQ(TakeFetch(), "none");
  Supply({"a", "b", "c"}, Then::kEndOfPass);
  EXPECT_EQ(Take(0), "a");
  EXPECT_EQ(Take(0), "b");
  EXPECT_EQ(dealer_.remaining(), 1);
  EXPECT_EQ(Take(0), "c");
  EXPECT_EQ(Take(0), "end");
  EXPECT_EQ(Take(0), "end");
  EXPECT_EQ(TakeFetch(), "none");
  EXPECT_EQ(Take(1), "wait");
  EXPECT_EQ(TakeFetch(), "from +0");
}

TEST_F(SplitDealerTest, RefillsWhenHalfTheHandIsDealt) {
  Take(0);
  TakeFetch();
  Supply(std::vector<Split>(SplitDealer::kFetchSize, "s"), Then::kDone);
  for (int i = 0; i < SplitDealer::kFetchSize / 2; ++i) {
    EXPECT_EQ(TakeFetch(), "none");
    Take(0);
  }
  EXPECT_EQ(TakeFetch(), "read");
}

TEST_F(SplitDealerTest, JumpAheadDropsWhatTheOldPassStillFetches) {
  Take(0);
  TakeFetch();
  Supply({"old1", "old2"}, Then::kMore);
  EXPECT_EQ(Take(2), "wait");
  EXPECT_EQ(TakeFetch(), "none");
  Supply({"old3"}, Then::kEndOfPass);
  EXPECT_EQ(TakeFetch(), "from +0");
  Supply({"new1"}, Then::kMore);
  EXPECT_EQ(Take(1), "end");
  EXPECT_EQ(Take(2), "new1");
}

TEST_F(SplitDealerTest, ErrorGoesToOneRequestAndThePassGoesOn) {
  Take(0);
  TakeFetch();
  Supply({"a"}, Then::kError);
  EXPECT_EQ(Take(0), "a");
  EXPECT_EQ(Take(0), "error");
  EXPECT_EQ(Take(0), "wait");
  EXPECT_EQ(TakeFetch(), "read");
}

TEST_F(SplitDealerTest, RestartGoesToTheLastBookmarkThatItHasPassed) {
  Take(0);
  for (const char* bookmark : {"first", "second", "third"}) {
    TakeFetch();
    Supply({"s", "s", "s"}, Then::kDone, bookmark);
  }
  for (int i = 0; i < 5; ++i) Take(0);
  stored::Source saved;
  dealer_.Save(saved);
  dealer_ = SplitDealer(saved);
  EXPECT_EQ(Take(0), "wait");
  EXPECT_EQ(TakeFetch(), "from second+2");
  Supply({}, Then::kCouldNotReposition);
  EXPECT_EQ(Take(0), "error");
  EXPECT_EQ(TakeFetch(), "from second+2");
}

}  // namespace
}  // namespace feedline
