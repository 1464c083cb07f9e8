#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "engine/graph.h"
#include "feedline/dataset.h"
#include "feedline/wire/catalog.pb.h"
#include "feedline/wire/dispatcher.pb.h"
#include "services/dispatcher/tables/state_context.h"

namespace feedline {

// The one that a reader's state must match. The plan's `layout` covers the seeds of stages, but not
// those inside functions.
inline const std::string& FingerprintFor(const wire::UnitPlan& plan, const Fingerprints& prints) {
  return plan.records_draw() ? prints.exact : prints.unseeded;
}

struct RegisteredDataset {
  const std::string& id() const { return record.id(); }
  // Another id, which goes on naming this dataset when `id` has been given to a different one.
  std::string key() const;
  int64_t cardinality() const { return record.metadata().cardinality(); }
  bool endless() const { return cardinality() == kEndlessSize; }

  stored::Dataset record;
  // Prepared for workers. Shared, so that other threads can use it without a copy.
  std::shared_ptr<const std::string> graph;
  DatasetTraits traits;
  // Infinitely long ago if an earlier dispatcher registered it.
  absl::Time registered = absl::InfinitePast();
  // When TensorFlow's client last made a dataset object that reads this one, if that is known. It
  // asks about compression just then, and only then.
  std::optional<absl::Time> last_reader_made;
  absl::Duration last_epoch_time = absl::InfiniteDuration();
  int64_t builds_under_way = 0;
  size_t users = 0;
  // Infinite until the registry next looks at a dataset that has been used.
  absl::Time idle_since = absl::InfiniteFuture();
};

// Keeps a dataset in memory. It must go before the registry does, on the registry's thread.
using DatasetUse = std::shared_ptr<RegisteredDataset>;

// The registered datasets. Equal graphs are stored once. A dataset stays until it is removed,
// unless it is temporary: one that Feedline's reader registered for itself, or one that was
// replaced or removed while in use. A state machine with no I/O, clock or lock.
class DatasetRegistry {
 public:
  // A dataset is quarantined when this many of its builds in a row have ended with the dispatcher's
  // death. Once it has been built, that is far more likely to be chance, such as a preemption.
  static constexpr int64_t kCrashesIfNeverBuilt = 2;
  static constexpr int64_t kCrashesIfEverBuilt = 10;
  // When memory is short, a temporary dataset goes after this. It lets a holder reconnect.
  static constexpr absl::Duration kShortestIdleLife = absl::Seconds(5);

  struct Offer {
    // Empty to have one made up.
    std::string id;
    std::shared_ptr<const std::string> graph;
    wire::DataServiceMetadata metadata;
    DatasetTraits traits;
    bool replace = false;
    // Only without an id.
    bool temporary = false;
    // From Check.
    int64_t graph_id = 0;
  };

  DatasetRegistry(StateContext& context, size_t max_bytes)
      : context_(context), max_bytes_(max_bytes) {}

  // Refuses an offer as Register would. Otherwise returns the records that must be durable before
  // Register is called: the graph, unless an equal one is stored.
  absl::StatusOr<Records> Check(Offer& offer, absl::Time now);

  // A known id takes only the same pipeline, unless the offer replaces it. If only seeds differ,
  // the new ones are taken, since a program that draws its own is still the same program.
  //
  // Equal offers without an id share one dataset, so running a program again costs nothing. Each
  // still gets an id of its own, since TensorFlow makes the id a part of its jobs' names.
  absl::StatusOr<wire::DatasetId> Register(Offer offer, absl::Time now);

  // These take any id that Register gave, or a key.
  absl::StatusOr<const RegisteredDataset*> Find(const std::string& id) const;
  absl::StatusOr<DatasetUse> Use(const std::string& id);
  absl::Status Remove(const wire::RemoveDatasetRequest& request);
  // For an id that Find knows.
  absl::Time RegisteredAt(const std::string& id) const;

  // Frees the temporary datasets that have had no user for `patience`. Returns whether others are
  // idle, and so will go later.
  bool Collect(absl::Duration patience, absl::Time now);

  wire::Catalog List(absl::Time now) const;
  size_t size() const { return datasets_.size(); }

  absl::StatusOr<wire::DisableCompressionAtRuntimeResponse> DecideCompression(
      const wire::DisableCompressionAtRuntimeRequest& request, absl::Time now);

  // A build of split sources runs TensorFlow's kernels in the dispatcher. Make its beginning
  // durable before it starts, so that the next dispatcher can tell if it never ended.
  enum class BuildOutcome : uint8_t { kBuilt, kFailed, kAbandoned };
  absl::Status BeginBuild(const std::string& id);
  void EndBuild(const std::string& id, BuildOutcome outcome);

  // Takes the graphs from `records`, and erases those that no dataset uses. False if one is
  // missing.
  [[nodiscard]] bool Restore(const std::vector<stored::Dataset>& saved, const Records& records);
  static bool IsGraphKey(std::string_view key) { return key.starts_with("graph/"); }

 private:
  struct StoredGraph {
    int64_t id = 0;
    std::shared_ptr<const std::string> bytes;
    size_t datasets = 0;
    // Those of them that were registered without an id, and still have the one that they got.
    std::vector<RegisteredDataset*> unnamed;
  };

  // Returns the dataset that stands for the offer, or null if a new one is needed and fits.
  absl::StatusOr<RegisteredDataset*> Admit(const Offer& offer, absl::Time now);
  absl::StatusOr<RegisteredDataset*> FindEqual(const Offer& offer);
  absl::Status MakeRoom(const Offer& offer, absl::Time now);
  RegisteredDataset& Add(Offer offer, absl::Time now);
  RegisteredDataset& Insert(stored::Dataset record, std::shared_ptr<const std::string> graph,
                            DatasetTraits traits);
  // Frees the dataset's id. Its users keep it, under its key.
  void Retire(RegisteredDataset& dataset);
  void Erase(RegisteredDataset& dataset);
  void Save(const RegisteredDataset& dataset);

  StateContext& context_;
  absl::node_hash_map<std::string, RegisteredDataset> datasets_;
  // By exact fingerprint.
  absl::flat_hash_map<std::string, StoredGraph> graphs_;
  std::vector<const RegisteredDataset*> quarantined_;
  const size_t max_bytes_;
  size_t bytes_ = 0;
  int64_t last_registration_ = 0;
};

}  // namespace feedline
