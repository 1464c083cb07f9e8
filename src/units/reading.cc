#include "units/reading.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace feedline {

absl::Status CheckReading(const wire::Reading& reading) {
  const auto refuse = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  if (reading.world_size() < int{reading.ordered()} || reading.world_size() > kMostRanks)
    return refuse("world_size is ", reading.world_size(), ". Give one from 1 to ", kMostRanks, ".");
  if (reading.lanes() < 0 || reading.lanes() > kMostLanes)
    return refuse("lanes is ", reading.lanes(), ". Give a number from 1 to ", kMostLanes, ".");
  if (reading.lanes() > 0 && !reading.ordered())
    return refuse("lanes is ", reading.lanes(), ", but the reading is not ordered. Leave it out.");
  if (!wire::Reading::Remainder_IsValid(reading.remainder()))
    return refuse("remainder is number ", int{reading.remainder()}, ". Choose one of the four.");
  return absl::OkStatus();
}

absl::Status CheckSameReading(const wire::Reading& own, const wire::Reading& epoch) {
  using Describe = std::string (*)(const wire::Reading&);
  const std::pair<std::string_view, Describe> settings[] = {
      {"world_size",
       [](const wire::Reading& one) {
         return one.world_size() > 0 ? absl::StrCat(one.world_size()) : "none";
       }},
      {"remainder",
       [](const wire::Reading& one) {
         return absl::AsciiStrToLower(wire::Reading::Remainder_Name(one.remainder()));
       }},
      {"ordered",
       [](const wire::Reading& one) { return std::string(one.ordered() ? "on" : "off"); }},
      {"seed",
       [](const wire::Reading& one) { return one.has_seed() ? absl::StrCat(one.seed()) : "none"; }},
      {"state",
       [](const wire::Reading& one) {
         return one.has_state_checksum() ? absl::StrCat(absl::Hex(one.state_checksum())) : "none";
       }},
      {"lanes",
       [](const wire::Reading& one) {
         return one.lanes() > 0 ? absl::StrCat(one.lanes()) : "the default";
       }},
  };
  for (const auto& [name, describe] : settings) {
    if (describe(own) == describe(epoch)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "This reader's ", name, " is ", describe(own), ", but that of the epoch's first reader is ",
        describe(epoch), ". Give all readers of a job the same ", name, "."));
  }
  return absl::OkStatus();
}

absl::Status CheckSamePlan(const wire::UnitPlan& saved, const wire::UnitPlan& present) {
  if (saved.fingerprint() != present.fingerprint()) return OtherDatasetError();
  if (saved.laps() != present.laps() || saved.batches_span_laps() != present.batches_span_laps() ||
      !std::ranges::equal(saved.inputs(), present.inputs(), {}, &wire::UnitPlan::Input::size,
                          &wire::UnitPlan::Input::size)) {
    return absl::InvalidArgumentError(
        "The state was saved when the dataset was divided otherwise. If it was saved by ranks or "
        "in order, resume it so too; if not, resume it with one reader.");
  }
  if (saved.layout() == present.layout()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "The state is from a dataset that has the same stages, but other seeds or another "
      "cycle_length, so its records come in another order. Give each shuffle the seed that it had, "
      "or none, and each interleave a cycle_length.");
}

absl::Status NeedsDynamicShardingError() {
  return absl::InvalidArgumentError(
      "Ranks, an order, a seed and a state need 'distributed_epoch', without consumers or a "
      "cache.");
}

absl::Status OtherDatasetError() {
  return absl::InvalidArgumentError(
      "The state is from another dataset. Resume it with the same stages, arguments and files, in "
      "the same order. If the program makes random choices while it builds the pipeline, as "
      "Keras's loaders do, give it a seed.");
}

absl::Status DamagedStateError() {
  return absl::DataLossError(
      "The state is damaged, or is not a Feedline reader's. Resume from an earlier one.");
}

}  // namespace feedline
