#include "services/cluster/task_registry.h"

#include <algorithm>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "cluster/cluster_limits.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(TaskRegistryTest, OnlyAReplacementRaisesTheGeneration) {
  TaskRegistry registry;
  Must(registry.Register({"worker", 1}, "b:1"));
  Must(registry.Register({"worker", 0}, "a:1"));
  EXPECT_THAT(Must(registry.Register({"Worker ", 0}, " A:01")), testing::IsEmpty());
  EXPECT_EQ(registry.generation(), 0);
  EXPECT_EQ(registry.Missing({.min_generation = 1}), "generation 1 (now 0)");

  Must(registry.Register({"worker", 0}, "c:1"));
  EXPECT_EQ(registry.generation(), 1);
  EXPECT_EQ(registry.Spec({.min_generation = 1}), (ClusterSpec{{"worker", {"c:1", "b:1"}}}));
}

TEST(TaskRegistryTest, NamesTheMissingAndListsOnlyTheExpected) {
  TaskRegistry registry;
  Must(registry.Register({"worker", 0}, "a:1"));
  Must(registry.Register({"worker", 2}, "c:1"));
  EXPECT_EQ(registry.Missing({}), "worker 1");
  EXPECT_EQ(registry.Missing({{{"ps", 1}, {"worker", 9}}}), "ps 0, worker 1, worker 3 to 8");
  EXPECT_EQ(registry.Spec({{{"worker", 1}}}), (ClusterSpec{{"worker", {"a:1"}}}));

  Must(registry.Register({"worker", 99'999}, "z:1"));
  EXPECT_THAT(registry.Missing({}), testing::EndsWith("worker 21, and more"));
}

TEST(TaskRegistryTest, PointsAtAJobThatRegisteredInAnotherCase) {
  TaskRegistry registry;
  Must(registry.Register({"Trainer", 0}, "a:1"));
  EXPECT_EQ(registry.Missing({{{"trainer", 1}}}),
            "trainer 0 (others registered as 'Trainer': match the case)");
}

TEST(TaskRegistryTest, TasksCanSwapAddresses) {
  TaskRegistry registry;
  Must(registry.Register({"worker", 0}, "a:1"));
  Must(registry.Register({"worker", 1}, "b:1"));
  Must(registry.Register({"worker", 0}, "b:1"));
  EXPECT_EQ(registry.Missing({}), "worker 1 (worker 0 took its address b:1)");
  Must(registry.Register({"worker", 1}, "a:1"));
  EXPECT_EQ(registry.Spec({}), (ClusterSpec{{"worker", {"b:1", "a:1"}}}));
}

TEST(TaskRegistryTest, RefusalsChangeNothing) {
  TaskRegistry registry;
  EXPECT_TRUE(Fails(registry.Register({"a/b", 0}, "a:1"), Code::kInvalidArgument, "'a/b'"));
  EXPECT_TRUE(Fails(registry.Register({"ps", -1}, "a:1"), Code::kInvalidArgument, "is -1"));
  EXPECT_TRUE(Fails(registry.Register({"ps", INT64_MAX}, "a:1"), Code::kInvalidArgument, "99999"));
  EXPECT_TRUE(Fails(registry.Register({"ps", 5}, "a"), Code::kInvalidArgument, "ps 5 is 'a'"));
  EXPECT_EQ(registry.Spec({}), ClusterSpec());

  for (size_t job = 1; job <= limits::kClusterJobs; ++job)
    Must(registry.Register({absl::StrCat("job", job), 0}, absl::StrCat("a:", job)));
  EXPECT_TRUE(Fails(registry.Register({"ps", 0}, "b:1"), Code::kResourceExhausted, "256 jobs"));
  EXPECT_EQ(registry.Spec({}).size(), limits::kClusterJobs);
}

TEST(TaskRegistryTest, AgreesWithAPlainMapThroughRestarts) {
  for (int seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&random](int limit) { return static_cast<int64_t>(random() % limit); };
    TaskRegistry registry;
    std::map<int64_t, std::string> model;
    std::map<int64_t, stored::ClusterTask> disk;
    for (int step = 0; step < 40; ++step) {
      const int64_t index = below(4);
      const std::string address = absl::StrCat("a:", 1 + below(8));
      for (const auto& record : Must(registry.Register({"ps", index}, address)))
        disk[record.index()] = record;
      std::erase_if(model, [&](const auto& task) { return task.second == address; });
      model[index] = address;

      if (const int64_t generation = registry.generation(); below(3) == 0) {
        registry = TaskRegistry();
        for (const auto& [key, record] : disk) ASSERT_TRUE(IsOk(registry.Restore(record)));
        ASSERT_EQ(registry.generation(), generation) << seed;
      }
      const int64_t size = 1 + below(4);
      std::vector<std::string> listed;
      while (std::ssize(listed) < size && model.contains(std::ssize(listed)))
        listed.push_back(model[std::ssize(listed)]);
      const TaskRegistry::Query query{{{"ps", size}}};
      ASSERT_EQ(registry.Satisfies(query), std::ssize(listed) == size) << seed;
      ASSERT_EQ(registry.Missing(query).empty(), registry.Satisfies(query)) << seed;
      ASSERT_EQ(registry.Missing({}).empty(), registry.Satisfies({})) << seed;
      if (registry.Satisfies(query)) {
        ASSERT_EQ(registry.Spec(query).at("ps"), listed) << seed;
      }
    }
  }
}

}  // namespace
}  // namespace feedline
