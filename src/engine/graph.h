#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "transfer/datasets/dataset_kind.h"
#include "transfer/datasets/fingerprint.h"

namespace feedline {

// All that the service knows of a dataset from its graph.
struct DatasetTraits {
  DatasetKind kind = DatasetKind::kTensorFlow;
  Fingerprints fingerprints;
  // Whether the pipeline might make more than one pass over a source.
  bool may_repeat = false;
  // Whether it might end before its source does, as with `take`.
  bool may_stop_early = false;
  // Whether it makes one element of each split, so that even splits cannot change their number.
  bool keeps_cardinality = false;
  // What FindSplitHazard says.
  std::string split_hazard;
};

struct PreparedGraph : DatasetTraits {
  std::string bytes;
  // Not OK if only a worker inside the trainer's own process can run the graph.
  absl::Status portability;
};

// Prepares a client's serialized GraphDef to run on any worker. It drops device placements, and
// makes lookup tables outlive the building of the dataset. Equal graphs give equal bytes. Takes
// time in proportion to the graph's size.
absl::StatusOr<PreparedGraph> PrepareGraph(std::string_view graph);

// The traits that PrepareGraph gave. Bytes that are no graph count as a constant that holds them.
DatasetTraits TraitsOfGraph(std::string_view graph);

// Refuses a serialized GraphDef that does not parse or nests too deeply, as PrepareGraph does.
absl::Status CheckGraph(std::string_view graph);

}  // namespace feedline
