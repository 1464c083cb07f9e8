#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "feedline/engine.h"
#include "services/dispatcher/effects/control.h"
#include "services/dispatcher/effects/source_builder.h"

namespace feedline {

// Answers GetSplit. It keeps the calls that the state has yet to answer, and runs
// the state's fetches on the pool, so that a source that blocks stalls only its own job. Used only
// on the control loop.
class SplitServer {
 public:
  SplitServer(Control& control, SourceBuilder& builder) : control_(control), builder_(builder) {}

  // Gives a new epoch its sources. It is not called for an epoch that was restored after a restart.
  // That epoch's sources are built at its first fetch.
  void Open(int64_t epoch_id, SplitSources sources);

  void GetSplit(const wire::GetSplitRequest& request, Call<wire::GetSplitResponse> call);

  // These three carry out the effects of the same names.
  void Answer(Effects::SplitAnswer answer);
  void Fetch(Effects::SplitFetch fetch);
  void Close(int64_t epoch_id);

  // Cancels every source and parked call.
  void CloseAll();

 private:
  struct Parked {
    wire::GetSplitRequest request;
    Call<wire::GetSplitResponse> call;
  };
  // Shared with the fetches under way.
  using Sources = std::vector<std::shared_ptr<SplitSource>>;

  void OnRebuilt(int64_t epoch_id, absl::StatusOr<SourceBuilder::Built> result);
  void FailFetch(const Effects::SplitFetch& fetch, const absl::Status& error);
  void Dispose(Sources sources);

  Control& control_;
  SourceBuilder& builder_;
  absl::flat_hash_map<int64_t, Parked> parked_;
  int64_t requests_taken_ = 0;
  absl::flat_hash_map<int64_t, Sources> open_;
  absl::flat_hash_map<int64_t, std::vector<Effects::SplitFetch>> waiting_for_rebuild_;
};

}  // namespace feedline
