#include "engine/tensorflow/units/cut/lift_maps.h"

#include <utility>

namespace feedline::tf_units {
namespace {

// A step that passes its input on may have lost a map, so its own declaration is not to be trusted.
std::optional<Signature> SignatureOf(const Step& step) {
  if (step.kind != Kind::kZip && step.kind != Kind::kPace && !LetsMapsPass(step))
    return DeclaredSignature(step.node);
  Signature all;
  for (const Step& input : step.inputs) {
    const std::optional<Signature> part = SignatureOf(input);
    if (!part.has_value()) return std::nullopt;
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

// Makes a map of one branch into a map of the whole zip, which passes the other branches on.
// Updates `branches` to what it gives. Returns false if the map has no function to change.
bool Widen(Step& map, size_t branch, std::vector<Signature>& branches, GraphEditor& editor) {
  const tf::FunctionDef* narrow = editor.Function(Attribute(map.node, "f").func().name());
  const std::optional<Signature> results = DeclaredSignature(map.node);
  if (narrow == nullptr || !results.has_value()) return false;
  tf::FunctionDef& wide = editor.Add(*narrow);
  int argument = 0;
  Signature all;
  for (size_t i = 0; i < branches.size(); ++i) {
    if (i == branch) {
      argument += static_cast<int>(std::exchange(branches[i], *results).size());
      all.insert(all.end(), results->begin(), results->end());
      continue;
    }
    for (const ComponentSpec& passed : branches[i]) {
      InsertResult(wide, static_cast<int>(all.size()), passed.type,
                   InsertArgument(wide, argument++, passed.type));
      all.push_back(passed);
    }
  }
  (*map.node.mutable_attr())["f"].mutable_func()->set_name(wide.signature().name());
  Declare(map.node, all);
  return true;
}

Chain LiftOutOfZip(Step& zip, GraphEditor& editor) {
  std::vector<Step> inputs = zip.inputs;
  std::vector<Chain> maps;
  std::vector<Signature> branches;
  for (Step& input : inputs) {
    maps.push_back(LiftMaps(input, /*errors_ignored=*/false, editor));
    std::optional<Signature> signature = SignatureOf(input);
    if (!signature.has_value()) return {};
    branches.push_back(*std::move(signature));
  }
  Chain lifted;
  for (size_t branch = 0; branch < maps.size(); ++branch) {
    for (Step& map : maps[branch]) {
      if (map.kind == Kind::kMap && !Widen(map, branch, branches, editor)) return {};
      lifted.push_back(std::move(map));
    }
  }
  zip.inputs = std::move(inputs);
  return lifted;
}

}  // namespace

bool IsMovable(const Step& step) {
  return (step.kind == Kind::kMap || step.kind == Kind::kPace) && step.effects.mutation.empty() &&
         !(step.frozen && step.effects.draws) && !CapturesRandomDataset(step);
}

bool LetsMapsPass(const Step& step) {
  switch (step.kind) {
    case Kind::kShuffle:
    case Kind::kRepeat:
    case Kind::kTake:
    case Kind::kSkip:
    case Kind::kShard:
    case Kind::kAssertCardinality:
      return true;
    default:
      return FamilyOf(step.node) == "GlobalShuffleDataset" && step.inputs.size() == 1;
  }
}

Chain LiftMaps(Step& source, bool errors_ignored, GraphEditor& editor) {
  if (IsMovable(source)) {
    Step map = std::move(source);
    source = std::move(map.inputs.front());
    map.inputs.clear();
    Chain lifted = LiftMaps(source, errors_ignored, editor);
    lifted.push_back(std::move(map));
    return lifted;
  }
  const bool counts = source.kind != Kind::kShuffle && source.kind != Kind::kRepeat;
  if (errors_ignored && counts) return {};
  if (source.kind == Kind::kZip) return LiftOutOfZip(source, editor);
  return LetsMapsPass(source) ? LiftMaps(source.inputs.front(), errors_ignored, editor) : Chain();
}

}  // namespace feedline::tf_units
