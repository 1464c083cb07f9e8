#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tensorflow/units/cut/step.h"
#include "engine/tensorflow/units/stages/stage.h"

namespace feedline::tf_units {

// Rewrites a graph's functions so that each random draw depends only on the key of its record, the
// op's seeds and the epoch. An op that has no seed uses the epoch's entropy instead. So ops with
// equal seeds still draw the same numbers for one record, as an image and its mask need.
class KeyedDraws {
 public:
  KeyedDraws(GraphEditor& editor, StageSet& stages, int64_t epoch, uint64_t entropy)
      : editor_(editor), stages_(stages), effects_(editor), epoch_(epoch), entropy_(entropy) {}

  // Makes a step that has an element function take a key as its input's last component. With
  // `keeps_key`, a map's or an expansion's elements end with keys too. Steps must come in one order
  // on all workers.
  absl::Status TakeKeys(Step& step, bool keeps_key);

  // Derives new states from `seed` for the generators that were drawn from, because Keras chooses a
  // random state for a layer that has no seed. Generators that had equal states still have equal
  // states. Call it last.
  void Reseed(int64_t seed);

 private:
  // One call of a function.
  struct Site {
    uint64_t path = 0;
    bool frozen = false;
    // Names the generator that an argument holds, if it holds one.
    std::map<std::string, uint64_t, std::less<>> generators;
  };

  // What a node of a function is rewritten in.
  struct Scope {
    const tf::FunctionDef& original;
    tf::FunctionDef& copy;
    std::string key;
    Site site;
  };

  struct Keyed {
    tf::FunctionDef* function;
    std::string key;
  };

  // Copies a function, with a key as its argument at `index`. `generators` are those of its last
  // arguments.
  absl::StatusOr<Keyed> Copy(const std::string& name, int index, Site site,
                             const std::vector<uint64_t>& generators);
  absl::StatusOr<Keyed> CopyElementFunction(tf::NodeDef& node, const Site& site,
                                            const std::vector<uint64_t>& generators);

  absl::Status Rewrite(int node_index, Scope& scope);
  absl::Status RewriteOp(tf::NodeDef& node, uint64_t path, Scope& scope);
  void RewriteGenerator(tf::NodeDef& node, Scope& scope);
  absl::Status RewriteCall(tf::NodeDef& node, uint64_t path, Scope& scope);
  absl::Status RewriteDataset(tf::NodeDef& node, uint64_t path, Scope& scope);

  std::vector<uint64_t> CapturedGenerators(const Step& step);
  static uint64_t GeneratorOf(std::string_view input, const Scope& scope);
  uint64_t EpochAt(const Site& site) const { return site.frozen ? 0 : epoch_; }
  uint64_t EntropyAt(const Site& site) const { return site.frozen ? 0 : entropy_; }

  GraphEditor& editor_;
  StageSet& stages_;
  EffectFinder effects_;
  const int64_t epoch_;
  const uint64_t entropy_;
  // How often each generator has been used for a record.
  std::map<uint64_t, int64_t> uses_;
  // Each variable that a step captures, as a generator, and the constant that it begins with.
  std::vector<std::pair<uint64_t, tf::NodeDef*>> states_;
  int copies_ = 0;
  int depth_ = 0;
};

}  // namespace feedline::tf_units
