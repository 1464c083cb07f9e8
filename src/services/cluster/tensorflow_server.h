#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/cluster_spec.h"

namespace feedline {

struct TensorFlowServerConfig {
  // Feedline's own jobs may be among these, and TensorFlow is not told of them.
  ClusterSpec cluster;
  ClusterTaskId task;
  // Where to listen, on the port that `cluster` gives to the task.
  HostPort address;
  int cpu_devices = 1;
  int gpu_devices = 0;
  // As in Security. TensorFlow's clients speak neither TLS nor a token.
  std::vector<std::string> allow_from;
};

// Starts TensorFlow's own distributed server, and returns its bound address. TensorFlow cannot
// stop one, so it serves until the process ends.
absl::StatusOr<std::string> StartTensorFlowServer(const TensorFlowServerConfig& config);

}  // namespace feedline
