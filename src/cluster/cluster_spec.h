#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "reactor/net/address.h"

// Parses the names in a cluster spec as people type them, and returns them in one canonical form.
namespace feedline {

// The two jobs that are Feedline's own. Any other is TensorFlow's.
inline constexpr std::string_view kDispatcherJob = "dispatcher";
inline constexpr std::string_view kDataWorkerJob = "data_worker";

// Each job's addresses, in the order of its tasks.
using ClusterSpec = std::map<std::string, std::vector<std::string>, std::less<>>;
// How many tasks each job has.
using JobSizes = std::map<std::string, int64_t, std::less<>>;

struct ClusterTaskId {
  // As in "worker 3".
  std::string ToString() const;
  bool operator==(const ClusterTaskId&) const = default;

  std::string job;
  int64_t index = 0;
};

// Quotes a user's text for a message: on one line, and cut if it is long.
std::string QuoteInput(std::string_view text);

// Feedline's jobs and TensorFlow's standard ones ignore letter case. Other names keep it, since
// they become part of device names.
absl::StatusOr<std::string> ParseJobName(std::string_view text);

absl::StatusOr<ClusterTaskId> CheckTaskId(const ClusterTaskId& task);

// Errors name `task`.
absl::StatusOr<HostPort> ParseTaskAddress(const ClusterTaskId& task, std::string_view text);

// These two leave out any job that has no tasks, as a template may give for `ps`, unless no job has
// any.
absl::StatusOr<JobSizes> CheckJobSizes(const std::vector<std::pair<std::string, int64_t>>& sizes);

// Refuses a repeated job, a bad or repeated address, and a second dispatcher.
absl::StatusOr<ClusterSpec> MakeClusterSpec(
    const std::vector<std::pair<std::string, std::vector<std::string>>>& jobs);

// Reads "job|host:port;host:port,job|host:port".
absl::StatusOr<ClusterSpec> ParseTfJobs(std::string_view text);

// Returns `task` as `spec` spells it, or says what the spec has instead.
absl::StatusOr<ClusterTaskId> FindTask(const ClusterSpec& spec, const ClusterTaskId& task);

bool IsFeedlineJob(std::string_view job);

// Leaves out Feedline's jobs, which TensorFlow would dial or reject.
ClusterSpec TensorFlowJobs(ClusterSpec spec);

}  // namespace feedline
