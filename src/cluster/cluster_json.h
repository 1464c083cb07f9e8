#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cluster/cluster_spec.h"

namespace feedline {

// A cluster, and which of its tasks this process is.
struct TfConfig {
  ClusterSpec cluster;
  // Its job is empty if none was named. It may not be in the cluster.
  ClusterTaskId task;
};

// Reads a TF_CONFIG, or only its map from jobs to addresses.
absl::StatusOr<TfConfig> ParseTfConfig(std::string_view text);

// These two give one line. With a `generation`, the map is the "cluster" of an object that has it.
std::string FormatClusterSpec(const ClusterSpec& spec, std::optional<int64_t> generation = {});
// Leaves out Feedline's jobs, and so `task` must be in another.
absl::StatusOr<std::string> FormatTfConfig(const ClusterSpec& spec, const ClusterTaskId& task,
                                           std::optional<int64_t> generation = {});

}  // namespace feedline
