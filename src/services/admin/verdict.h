#pragma once

#include <vector>

#include "feedline/wire/status.pb.h"
#include "services/admin/survey.h"

namespace feedline {

// What is known about a job's tasks, for choosing its verdict. Tasks on TensorFlow's workers are in
// none of the lists.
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

// Chooses a job's verdict. `status` must be complete, except for the verdict.
wire::Verdict Judge(const wire::JobStatus& status, const Evidence& evidence);

}  // namespace feedline
