#pragma once

#include <vector>

#include "feedline/wire/status.pb.h"
#include "services/admin/survey.h"

namespace feedline {

// What is known of a job's tasks. Those on TensorFlow's workers are in no list.
struct Evidence {
  struct Measured {
    const wire::WorkerStatus* worker;
    wire::TaskLoad load;
  };

  const Survey::Job& job;
  std::vector<Measured> measured;
  // The workers of tasks that nobody has read yet.
  std::vector<const wire::WorkerStatus*> unread;
  // The workers of unfinished tasks that are gone, or give no sign of life.
  std::vector<const wire::WorkerStatus*> missing;
  // The workers that are there, whether or not their tasks have finished.
  int64_t workers = 0;
  int64_t finished = 0;
};

// `status` is complete but for its verdict.
wire::Verdict Judge(const wire::JobStatus& status, const Evidence& evidence);

}  // namespace feedline
