#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/dataset.h"
#include "feedline/element.h"

// What a server needs from whatever runs pipelines. docs/embedding.md shows how to write an engine.
//
// Servers make these calls on threads that may block for any time, except where a method says that
// it must not. Nothing here may throw.
namespace feedline {

// A piece of one source's input, such as a file's name. Only engines look inside.
using Split = std::string;

// Where a pipeline stands in a source whose splits can be dealt to it again.
struct SplitPlace {
  // Counts on from one pass to the next.
  int64_t next_split = 0;
  int64_t repetition = 0;

  bool operator==(const SplitPlace&) const = default;
};

// A pipeline's state, in one or more pieces. Only engines look inside.
using Checkpoint = std::vector<std::string>;

// Yields the splits of one source of a dataset. A dispatcher takes them from the engine's, and a
// worker gives each pipeline its own, which fetch them from there. Thread-safe.
class SplitSource {
 public:
  virtual ~SplitSource() = default;

  // Returns nullopt at the end of a pass.
  virtual absl::StatusOr<std::optional<Split>> Next() = 0;

  // Begins the next pass.
  virtual absl::Status Reset() = 0;

  // Describes the position within the pass, so that another instance can go there at once. Empty
  // if the source cannot say; that instance must then read its way there.
  virtual std::string Bookmark() { return ""; }
  virtual absl::Status GoTo(const std::string& /*bookmark*/) {
    return absl::UnimplementedError("This source of splits has no bookmarks.");
  }

  // For the checkpoints of the pipeline that it feeds. Nullopt if it cannot go back. Neither
  // blocks, and an engine's own sources need neither.
  virtual std::optional<SplitPlace> place() const { return std::nullopt; }
  virtual void ReturnTo(SplitPlace /*place*/) {}

  // Makes calls return promptly from now on.
  virtual void Cancel() {}

  // The number of splits in a pass, or negative if that is unknown or endless. Does not block.
  virtual int64_t size() const { return kUnknownSize; }
};

using SplitSources = std::vector<std::unique_ptr<SplitSource>>;

// One pass over a dataset. Used by one thread at a time, but for Cancel.
class Pipeline {
 public:
  virtual ~Pipeline() = default;

  // Returns nullopt at the end. An error takes the place of one element, and more may follow.
  virtual absl::StatusOr<std::optional<Element>> Next() = 0;

  // Asks a Next that is under way to return soon, with anything: nobody will read it. May block.
  virtual void Cancel() {}

  // These need PipelineSpec::for_snapshot. A pipeline that cannot be saved may still go on.
  // Restore comes before the first Next.
  virtual absl::StatusOr<Checkpoint> Save() { return absl::UnimplementedError("No checkpoints."); }
  virtual absl::Status Restore(const Checkpoint& /*checkpoint*/) {
    return absl::UnimplementedError("No checkpoints.");
  }

  // The number of elements, were all splits dealt to this pipeline. kEndlessSize if there is no
  // end, and otherwise negative if unknown.
  virtual int64_t size() const { return kUnknownSize; }

  // How long an element takes at full speed, by the pipeline's own account. Zero if it has none.
  virtual absl::Duration modelled_time_per_element() const { return absl::ZeroDuration(); }
};

// One worker's fixed part of a dataset.
struct StaticShard {
  // Neither kOff nor kDynamic.
  ShardingPolicy policy = ShardingPolicy::kData;
  int64_t count = 1;
  int64_t index = 0;
};

// What to build. An engine must honour split_sources and shard, or else refuse them.
struct PipelineSpec {
  // A serialized GraphDef, such as a CustomDataset's. Valid until Build returns.
  std::string_view graph;
  // TensorFlow's clients end the graph of a compressed dataset with a map that compresses. If this
  // is set, that map is left out, where there is one.
  bool skip_compression = false;
  // Under dynamic sharding, one for each source, in the order of MakeSplitSources.
  SplitSources split_sources;
  std::optional<StaticShard> shard;
  // The most that the pipeline may spend on buffers that it sizes itself. Above 0.
  int64_t autotune_ram_budget = INT64_MAX;
  // The most cores to plan its parallelism for, or 0 for all that the engine can see.
  int cpus = 0;
  // Keeps the stages that TensorFlow's own worker would run, so that each can restore the other's
  // checkpoints, and yields every element as components.
  bool for_snapshot = false;
};

// Thread-safe. What it returns does not depend on its staying alive.
class Engine {
 public:
  virtual ~Engine() = default;

  // On a worker, for each task. Its error goes to the task's readers. Under dynamic sharding, a
  // CustomDataset that has one source and does not repeat is built for each run of its splits
  // instead, and must give the same elements whenever it gets the same splits.
  virtual absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) = 0;

  // On a dispatcher, for each epoch under dynamic sharding, and for a snapshot. For such a
  // CustomDataset it is called on workers too, and all must get the same splits in the same order.
  virtual absl::StatusOr<SplitSources> MakeSplitSources(std::string_view /*graph*/) {
    return absl::UnimplementedError(
        "The dispatcher's engine cannot split a dataset. Read it without dynamic sharding.");
  }

  // Does the slow part of building `graph` that any other graph would need too.
  virtual void WarmUp(std::string_view /*graph*/) {}

  // Makes a shared library's custom ops and file systems available to later pipelines.
  virtual absl::Status LoadOpLibrary(const std::string& /*path*/) {
    return absl::UnimplementedError("this engine has no op libraries");
  }
};

// The engine of a server that is given none. It runs graphs on TensorFlow, which it loads for good
// at first need. An engine of your own can leave to it the graphs that it does not know.
std::shared_ptr<Engine> NewDefaultEngine();

}  // namespace feedline
