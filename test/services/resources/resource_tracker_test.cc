#include "services/resources/resource_tracker.h"

#include <array>
#include <functional>
#include <random>
#include <vector>

#include "support/testing.h"

namespace feedline {
namespace {

ResourceAmount Ram(uint64_t quantity, std::optional<uint32_t> gpu = {}) {
  return {{"gpu", "ram", gpu}, quantity};
}

ResourceAmount Compute(uint64_t quantity, std::optional<uint32_t> gpu = {}) {
  return {{"gpu", "compute", gpu}, quantity};
}

ResourceTracker TwoGpus(const Allocation& totals) {
  return Must(ResourceTracker::Create({{"gpu", 2}, {"main", 1}, {"tpu", 0}}, totals));
}

TEST(ResourceTrackerTest, TotalsMustBeBoundUnlessThereIsOneInstance) {
  EXPECT_TRUE(
      Fails(ResourceTracker::Create({{"gpu", 2}}, {Ram(1)}), Code::kInvalidArgument, "unbound"));
  EXPECT_TRUE(IsOk(ResourceTracker::Create({{"gpu", 2}}, {Ram(0)})));
  EXPECT_EQ(Must(ResourceTracker::Create({{"gpu", 1}}, {Ram(5)})).total({"gpu", "ram", 0}), 5);
}

TEST(ResourceTrackerTest, UnboundUseCountsAgainstEveryInstance) {
  ResourceTracker tracker = TwoGpus({Ram(16, 0), Ram(16, 1)});
  EXPECT_FALSE(Must(tracker.Reserve({Ram(20)})));
  EXPECT_TRUE(Must(tracker.Reserve({Ram(10)})));
  EXPECT_FALSE(Must(tracker.Reserve({Ram(10)})));
  EXPECT_TRUE(Must(tracker.CouldEverFit({Ram(10)})));
  EXPECT_TRUE(Must(tracker.Reserve({Ram(6)})));
  EXPECT_FALSE(Must(tracker.Reserve({Ram(1, 1)})));
  EXPECT_EQ(tracker.used({"gpu", "ram"}), 16);
  EXPECT_EQ(tracker.used({"gpu", "ram", 0}), 0);
}

TEST(ResourceTrackerTest, SmallInstanceDoesNotBlockTheLargeOne) {
  ResourceTracker tracker = TwoGpus({Ram(16, 0), Ram(4, 1)});
  for (const uint64_t quantity : {10, 0, 6}) EXPECT_TRUE(Must(tracker.Reserve({Ram(quantity)})));
}

TEST(ResourceTrackerTest, UnboundKindsNeedOneInstance) {
  ResourceTracker tracker = TwoGpus({Ram(8, 0), Compute(8, 1)});
  EXPECT_FALSE(Must(tracker.Reserve({Ram(1), Compute(1)})));
  EXPECT_TRUE(Must(tracker.Reserve({Ram(1), Compute(1, 1)})));
}

TEST(ResourceTrackerTest, InvalidEstimatesAndOverflowChangeNothing) {
  ResourceTracker tracker = TwoGpus({Ram(16, 0)});
  ASSERT_TRUE(Must(tracker.Reserve({Ram(3, 0)})));
  const Allocation one = {Ram(1, 0)};
  for (const auto& [invalid, phrase] : std::vector<std::pair<Allocation, const char*>>{
           {{Ram(1, 0), {{"tpu", "ram"}, 0}}, "no device 'tpu'"},
           {{Ram(1, 2)}, "0 to 1"},
           {{Ram(1), Ram(1)}, "repeated"},
           {{{{"main", "ram"}, 1}, {{"main", "ram", 0}, 1}}, "repeated"}}) {
    EXPECT_TRUE(Fails(tracker.Reserve(invalid), Code::kInvalidArgument, phrase));
    EXPECT_TRUE(
        Fails(tracker.Recompute(std::array{&one, &invalid}), Code::kInvalidArgument, phrase));
  }
  const Allocation most = {Ram(UINT64_MAX, 0)};
  EXPECT_FALSE(Must(tracker.Reserve(most)));
  EXPECT_TRUE(Fails(tracker.Recompute(std::array{&one, &most}), Code::kOutOfRange, "overflows"));
  EXPECT_EQ(tracker.used({"gpu", "ram", 0}), 3);

  EXPECT_TRUE(IsOk(tracker.Recompute(std::array{&most})));
  EXPECT_EQ(tracker.used({"gpu", "ram", 0}), UINT64_MAX);
}

// The oracle tries every way to put the earlier requests' unbound parts on the GPUs.
class Placements {
 public:
  static constexpr uint32_t kGpus = 3;
  // By GPU, and then by kind.
  using Room = std::array<std::array<int64_t, 2>, kGpus>;

  explicit Placements(const Room& totals) : totals_(totals) {}

  // Whether `request` fits somewhere, whichever way they were put. With `only_gpu`, on that one.
  bool AlwaysFits(const std::vector<Allocation>& live, const Allocation& request,
                  std::optional<uint32_t> only_gpu = {}) const {
    return ForAll(live, 0, totals_, [&](const Room& room) {
      for (uint32_t gpu = 0; gpu < kGpus; ++gpu) {
        if (only_gpu.value_or(gpu) == gpu && Holds(Put(room, request, gpu), request, gpu))
          return true;
      }
      return false;
    });
  }

  // Whether some way to put them overfills nothing.
  bool CanAllBePut(const std::vector<Allocation>& live) const {
    return !ForAll(live, 0, totals_, [](const Room& room) {
      return std::ranges::any_of(room, [](const auto& gpu) { return std::ranges::min(gpu) < 0; });
    });
  }

 private:
  static int64_t& At(Room& room, const Resource& resource, uint32_t gpu) {
    return room.at(resource.instance.value_or(gpu))[resource.kind == "ram" ? 0 : 1];
  }

  static Room Put(Room room, const Allocation& request, uint32_t gpu) {
    for (const auto& [resource, quantity] : request)
      At(room, resource, gpu) -= static_cast<int64_t>(quantity);
    return room;
  }

  static bool Holds(Room room, const Allocation& request, uint32_t gpu) {
    return std::ranges::all_of(request, [&](const ResourceAmount& part) {
      return part.quantity == 0 || At(room, part.resource, gpu) >= 0;
    });
  }

  static bool ForAll(const std::vector<Allocation>& live, size_t next, const Room& room,
                     const std::function<bool(const Room&)>& holds) {
    if (next == live.size()) return holds(room);
    for (uint32_t gpu = 0; gpu < kGpus; ++gpu) {
      if (!ForAll(live, next + 1, Put(room, live[next], gpu), holds)) return false;
    }
    return true;
  }

  const Room totals_;
};

Allocation RandomRequest(std::mt19937& random) {
  Allocation request;
  for (const auto make : {Ram, Compute}) {
    if (random() % 3 != 0) request.push_back(make(random() % 7, std::nullopt));
    if (random() % 3 == 0) request.push_back(make(random() % 7, random() % Placements::kGpus));
  }
  return request;
}

TEST(ResourceTrackerTest, AgreesWithBruteForcePlacement) {
  std::array<int, 2> outcomes{};
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Placements::Room room;
    Allocation totals;
    for (uint32_t gpu = 0; gpu < Placements::kGpus; ++gpu) {
      room[gpu] = {static_cast<int64_t>(random() % 17), static_cast<int64_t>(random() % 17)};
      totals.insert(totals.end(), {Ram(room[gpu][0], gpu), Compute(room[gpu][1], gpu)});
    }
    const Placements oracle(room);
    ResourceTracker tracker = Must(ResourceTracker::Create({{"gpu", Placements::kGpus}}, totals));
    std::vector<Allocation> live;
    for (int step = 0; step < 12; ++step) {
      if (live.size() == 4) {
        live.erase(live.begin() + static_cast<int>(random() % 4));
        ASSERT_TRUE(IsOk(
            tracker.Recompute(std::array<const Allocation*, 3>{&live[0], &live[1], &live[2]})));
      }
      const Allocation request = RandomRequest(random);
      EXPECT_EQ(Must(tracker.CouldEverFit(request)), oracle.AlwaysFits({}, request));
      const bool reserved = Must(tracker.Reserve(request));
      ++outcomes[reserved ? 1 : 0];
      // It succeeds exactly when one GPU is safe, whatever became of the earlier requests.
      EXPECT_EQ(reserved, oracle.AlwaysFits(live, request, 0) ||
                              oracle.AlwaysFits(live, request, 1) ||
                              oracle.AlwaysFits(live, request, 2));
      if (reserved) live.push_back(request);
      EXPECT_TRUE(oracle.CanAllBePut(live));
    }
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(300)));
}

}  // namespace
}  // namespace feedline
