#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "cluster/cluster_spec.h"
#include "feedline/stored/cluster.pb.h"

namespace feedline {

// Remembers the address that each of a cluster's tasks has registered. No I/O, clock or lock.
class TaskRegistry {
 public:
  // What a caller waits for. Without `expected`, that is each index up to the highest in its job.
  struct Query {
    auto operator<=>(const Query&) const = default;

    JobSizes expected;
    int64_t min_generation = 0;
  };

  // Registers a task's address, and returns the records that have changed. There are none if the
  // task had that address already.
  //
  // Another address for a task replaces the old one. If a different task holds `address`, that task
  // loses it and counts as missing again. Refusing instead would block for ever two restarted tasks
  // that have swapped machines. Both cases raise the generation.
  absl::StatusOr<std::vector<stored::ClusterTask>> Register(const ClusterTaskId& id,
                                                            std::string_view address);

  // Takes the last record of each task, in any order.
  absl::Status Restore(const stored::ClusterTask& record);

  // These two take time in proportion to the number of jobs, whatever the number of tasks.
  bool Satisfies(const Query& query) const;
  // Names the first few things that keep `query` from being satisfied.
  std::string Missing(const Query& query) const;

  // `query` is satisfied.
  ClusterSpec Spec(const Query& query) const;

  int64_t generation() const { return generation_; }

 private:
  struct Task {
    // Empty until it registers.
    std::string address;
    std::string displaced_by;
  };

  struct Job {
    std::vector<Task> tasks;
    // Those of `tasks` that have not registered, or are displaced.
    absl::btree_set<int64_t> absent;
  };

  // Checks both names, and adds an absent task if there is none. An error changes nothing.
  absl::StatusOr<std::pair<ClusterTaskId, std::string>> MakeRoom(const ClusterTaskId& given,
                                                                 std::string_view address);
  // Returns the record of the change.
  stored::ClusterTask Set(const ClusterTaskId& id, Task task);
  const Job& JobNamed(std::string_view name) const;
  JobSizes SizesFor(const Query& query) const;

  std::map<std::string, Job, std::less<>> jobs_;
  // By address, the tasks that are not absent.
  absl::flat_hash_map<std::string, ClusterTaskId> holders_;
  size_t size_ = 0;
  int64_t generation_ = 0;
};

}  // namespace feedline
