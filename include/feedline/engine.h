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

// A pipeline's position in a source whose splits can be dealt to it again.
struct SplitPlace {
  // The index of the next split. It keeps counting from one pass to the next.
  int64_t next_split = 0;
  int64_t repetition = 0;

  bool operator==(const SplitPlace&) const = default;
};

// A pipeline's state, in one or more pieces. Only engines look inside.
using Checkpoint = std::vector<std::string>;

// Yields the splits of one source of a dataset. The engine makes these for the dispatcher, which
// deals their splits. On a worker, Feedline gives each pipeline sources that fetch the splits from
// the dispatcher. Thread-safe.
class SplitSource {
 public:
  virtual ~SplitSource() = default;

  // Returns the next split, or nullopt at the end of a pass.
  virtual absl::StatusOr<std::optional<Split>> Next() = 0;

  // Begins the next pass.
  virtual absl::Status Reset() = 0;

  // Describes the position within the pass, so that another instance can jump there with GoTo.
  // Return an empty string if the source cannot say. That instance must then read its way there.
  virtual std::string Bookmark() { return ""; }
  virtual absl::Status GoTo(const std::string& /*bookmark*/) {
    return absl::UnimplementedError("This source of splits has no bookmarks.");
  }

  // A pipeline uses these two to save its position in a checkpoint, and to go back to it. place
  // returns nullopt if the source cannot go back. Neither blocks, and the sources that an engine
  // makes need not implement them.
  virtual std::optional<SplitPlace> place() const { return std::nullopt; }
  virtual void ReturnTo(SplitPlace /*place*/) {}

  // Makes every call, including any that is under way, return promptly from now on.
  virtual void Cancel() {}

  // The number of splits in a pass, or negative if that is unknown or endless. Does not block.
  virtual int64_t size() const { return kUnknownSize; }
};

using SplitSources = std::vector<std::unique_ptr<SplitSource>>;

// A running instance of a dataset, which yields its elements once. It is used by one thread at a
// time, except that any thread may call Cancel.
class Pipeline {
 public:
  virtual ~Pipeline() = default;

  // Returns the next element, or nullopt at the end. An error takes the place of one element, and
  // more elements may follow it.
  virtual absl::StatusOr<std::optional<Element>> Next() = 0;

  // Asks a Next that is under way to return soon. It may return anything, since nobody will read
  // its result. Cancel may block.
  virtual void Cancel() {}

  // Save and Restore are called only if the pipeline was built with PipelineSpec::for_snapshot. A
  // pipeline whose Save fails may still go on. Restore is called before the first Next.
  virtual absl::StatusOr<Checkpoint> Save() { return absl::UnimplementedError("No checkpoints."); }
  virtual absl::Status Restore(const Checkpoint& /*checkpoint*/) {
    return absl::UnimplementedError("No checkpoints.");
  }

  // The number of elements that this pipeline would yield if it were dealt all the splits. It is
  // kEndlessSize if there is no end, and kUnknownSize if it is not known.
  virtual int64_t size() const { return kUnknownSize; }

  // The pipeline's own estimate of how long an element takes at full speed, or zero if it has no
  // estimate.
  virtual absl::Duration modelled_time_per_element() const { return absl::ZeroDuration(); }
};

// One worker's fixed part of a dataset.
struct StaticShard {
  // This is never kOff or kDynamic.
  ShardingPolicy policy = ShardingPolicy::kData;
  int64_t count = 1;
  int64_t index = 0;
};

// The argument of Engine::Build. An engine must either honour split_sources and shard, or return an
// error.
struct PipelineSpec {
  // A serialized GraphDef, such as a CustomDataset's. Valid until Build returns.
  std::string_view graph;
  // TensorFlow's clients end the graph of a compressed dataset with a map that compresses. If this
  // is set, that map is left out, where there is one.
  bool skip_compression = false;
  // Under dynamic sharding, the pipeline must take its splits from these. There is one for each
  // source, in the order in which MakeSplitSources returns them.
  SplitSources split_sources;
  std::optional<StaticShard> shard;
  // The most bytes that the pipeline may spend on buffers whose size it chooses itself. It is above
  // 0.
  int64_t autotune_ram_budget = INT64_MAX;
  // The most cores that the pipeline should plan to use, or 0 for all that the engine can see.
  int cpus = 0;
  // Set if the pipeline writes a snapshot. It must then yield every element as components. It must
  // also keep the stages that TensorFlow's own worker would run, so that each can restore the
  // other's checkpoints.
  bool for_snapshot = false;
};

// Turns registered datasets into running pipelines. Thread-safe. The pipelines and sources that it
// returns must keep working after it is destroyed.
class Engine {
 public:
  virtual ~Engine() = default;

  // Builds a pipeline. A worker calls it once for each task, and passes any error on to the task's
  // readers.
  //
  // A dynamically sharded CustomDataset that has one source and does not repeat is instead built
  // once for each range of its splits. It must give the same elements whenever it gets the same
  // splits.
  virtual absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) = 0;

  // Returns one SplitSource for each source of the dataset. A dispatcher calls it for each
  // dynamically sharded epoch, and for a snapshot. For a CustomDataset that has one source and does
  // not repeat, workers call it too, and all must get the same splits in the same order.
  virtual absl::StatusOr<SplitSources> MakeSplitSources(std::string_view /*graph*/) {
    return absl::UnimplementedError(
        "The dispatcher's engine cannot split a dataset. Read it without dynamic sharding.");
  }

  // Does the slow preparation that building `graph` shares with building any other graph, such as
  // loading a library.
  virtual void WarmUp(std::string_view /*graph*/) {}

  // Makes a shared library's custom ops and file systems available to later pipelines.
  virtual absl::Status LoadOpLibrary(const std::string& /*path*/) {
    return absl::UnimplementedError("this engine has no op libraries");
  }
};

// Returns the engine that a server uses if it is given none. It runs graphs on TensorFlow, which it
// loads at first need and never unloads. An engine of your own can pass it the graphs that it does
// not know.
std::shared_ptr<Engine> NewDefaultEngine();

}  // namespace feedline
