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

// Returns the fingerprint that a reader's state must match. The plan's `layout` covers the seeds of
// stages, but not the seeds inside functions.
inline const std::string& FingerprintFor(const wire::UnitPlan& plan, const Fingerprints& prints) {
  return plan.records_draw() ? prints.exact : prints.unseeded;
}

struct RegisteredDataset {
  const std::string& id() const { return record.id(); }
  // Returns an id that always names this dataset, even after `id` has been given to a different
  // one.
  std::string key() const;
  int64_t cardinality() const { return record.metadata().cardinality(); }
  bool endless() const { return cardinality() == kEndlessSize; }

  stored::Dataset record;
  // Prepared for workers. Shared, so that other threads can use it without a copy.
  std::shared_ptr<const std::string> graph;
  DatasetTraits traits;
  // Infinitely long ago if an earlier dispatcher registered it.
  absl::Time registered = absl::InfinitePast();
  // When TensorFlow's client last made a dataset object that reads this dataset, if that is known.
  // The client asks about compression at that moment, and at no other.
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
  // A dataset is quarantined once the dispatcher has died during this many of its builds in a row.
  // A dataset that has been built before gets a higher limit, since a death during its build is
  // then far more likely to be chance, such as a preemption.
  static constexpr int64_t kCrashesIfNeverBuilt = 2;
  static constexpr int64_t kCrashesIfEverBuilt = 10;
  // When memory is short, a temporary dataset is freed after being unused for this long. That is
  // long enough for its holder to reconnect.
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

  // Returns the error that Register would give for the offer, if any. Otherwise returns the records
  // that must be durable before Register is called. That is the graph, unless an equal one is
  // stored.
  absl::StatusOr<Records> Check(Offer& offer, absl::Time now);

  // Registers the offered dataset, and returns its id. An id that is taken accepts only the same
  // pipeline, unless the offer asks to replace it. If only the seeds differ, the new seeds are
  // taken, since a program that draws its own seeds is still the same program.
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

  // Building a dataset's sources runs TensorFlow's kernels in the dispatcher, which may crash it.
  // So make the start of a build durable before it begins. The next dispatcher can then tell that
  // it never ended.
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
  // Frees the dataset's id for another dataset. Those who are using it can still find it by its
  // key.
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
