#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "units/supply.h"

namespace feedline {

// Names a unit by its place in the source. Unlike a unit's id, that name is valid on any cluster.
struct UnitPlace {
  static UnitPlace Of(const Unit& unit) { return {unit.lap, unit.input, unit.begin, unit.end}; }
  Unit ToUnit() const { return {.lap = lap, .input = input, .begin = begin, .end = end}; }
  auto operator<=>(const UnitPlace&) const = default;

  // For users, who need the input and the lap only if the plan has several.
  std::string Describe(int64_t inputs, int64_t laps) const {
    return absl::StrCat("elements ", begin, " to ", end - 1, " of ",
                        inputs > 1 ? absl::StrCat("source ", input) : "the source",
                        laps == 1 ? "" : absl::StrCat(", in pass ", lap));
  }

  int64_t lap = 0;
  int64_t input = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

// Checks that different workers saw the same source. Where two units meet, it compares the
// checksums that their two readings of the source had at that position.
class SourceAudit {
 public:
  // Takes each unit's summary once.
  [[nodiscard]] bool Agrees(const UnitPlace& unit, const UnitSummary& summary) {
    const bool before = AgreesAt(unit, unit.begin, summary.source_before);
    return AgreesAt(unit, unit.end, summary.source_after) && before;
  }

 private:
  bool AgreesAt(const UnitPlace& unit, int64_t position, std::optional<uint32_t> checksum) {
    constexpr size_t kMostChecksums = size_t{1} << 16U;
    if (!checksum.has_value()) return true;
    const auto [entry, first] = checksums_.try_emplace({unit.lap, unit.input, position}, *checksum);
    const bool agrees = entry->second == *checksum;
    if (!first) checksums_.erase(entry);
    if (checksums_.size() > kMostChecksums) checksums_.erase(checksums_.begin());
    return agrees;
  }

  // By lap, input and position: one reading's checksum, until a second has been compared with it.
  std::map<std::tuple<int64_t, int64_t, int64_t>, uint32_t> checksums_;
};

}  // namespace feedline
