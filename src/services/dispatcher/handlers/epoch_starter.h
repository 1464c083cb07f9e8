#pragma once

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "feedline/engine.h"
#include "services/dispatcher/effects/control.h"
#include "services/dispatcher/effects/source_builder.h"
#include "services/dispatcher/effects/task_pusher.h"
#include "services/dispatcher/handlers/split_server.h"

namespace feedline {

// Answers GetOrCreateIteration, which may wait twice: for a dynamically sharded dataset to be
// divided, and for the workers to take their tasks. Callers for one epoch share
// both waits, and hold up no one else. Used only on the control loop.
class EpochStarter {
 public:
  using Request = wire::GetOrCreateIterationRequest;
  using StartCall = Call<wire::IterationClientId>;

  EpochStarter(Control& control, SourceBuilder& builder, SplitServer& splits, TaskPusher& pusher)
      : control_(control), builder_(builder), splits_(splits), pusher_(pusher) {}

  void Start(const Request& request, StartCall call);

  // Cancels the waiting calls.
  void Clear() { waiting_.clear(); }

 private:
  // A key is the job's id and the epoch's ordinal.
  using Key = std::pair<int64_t, int64_t>;

  struct Caller {
    StartCall call;
    uint64_t trainer = 0;
  };

  static Key KeyOf(const Request& request) { return {request.job_id(), request.repetition()}; }

  void Begin(const Request& request, absl::StatusOr<SourceBuilder::Built> built);
  void AnswerAll(const Request& request, int64_t epoch_id);
  void FailAll(const Request& request, const absl::Status& error);

  Control& control_;
  SourceBuilder& builder_;
  SplitServer& splits_;
  TaskPusher& pusher_;
  std::random_device entropy_;
  absl::flat_hash_map<Key, std::vector<Caller>> waiting_;
};

}  // namespace feedline
