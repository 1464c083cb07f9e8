#include "engine/tensorflow/units/cut/step.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace feedline::tf_units {

Chain Unchain(Step last) {
  Chain chain;
  while (last.inputs.size() == 1) {
    Step input = std::move(last.inputs.front());
    last.inputs.clear();
    chain.push_back(std::exchange(last, std::move(input)));
  }
  chain.push_back(std::move(last));
  std::ranges::reverse(chain);
  return chain;
}

Step Follow(Step input, Step step) {
  step.inputs.push_back(std::move(input));
  return step;
}

Step Rechain(Chain chain) {
  Step last = std::move(chain.front());
  for (size_t i = 1; i < chain.size(); ++i) last = Follow(std::move(last), std::move(chain[i]));
  return last;
}

std::string NameOf(const Step& step) {
  std::string_view family = absl::StripSuffix(FamilyOf(step.node), "Dataset");
  family = absl::StripPrefix(absl::StripPrefix(family, "Legacy"), "Parallel");
  if (family == "DirectedInterleave" && !step.inputs.empty()) {
    const bool draws = AnyStep(step.inputs.front(), [](const Step& other) {
      return FamilyOf(other.node) == "RandomDataset";
    });
    return draws ? "sample_from_datasets" : "choose_from_datasets";
  }
  if (step.kind == Kind::kZip && !step.inputs.empty() &&
      Attribute(step.inputs.front().node, "replicate_on_split").b())
    return "enumerate";
  // Readers of files are classes.
  if (step.inputs.empty() && InputOf(step.node, "input_dataset").empty() && step.kind != Kind::kZip)
    return std::string(FamilyOf(step.node));
  std::string name;
  for (const char letter : family) {
    if (absl::ascii_isupper(letter) && !name.empty()) name += '_';
    name += absl::ascii_tolower(letter);
  }
  return name;
}

bool CapturesRandomDataset(const Step& step) {
  return std::ranges::any_of(step.captured, [](const Step& captured) {
    return AnyStep(captured, [](const Step& inner) { return inner.random(); });
  });
}

}  // namespace feedline::tf_units
