#pragma once

#include <google/protobuf/repeated_field.h>

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "feedline/wire/units.pb.h"
#include "units/plan.h"
#include "units/supply.h"

// Turns the structs of this folder into messages and back.
namespace feedline {

using RunWords = google::protobuf::RepeatedField<uint64_t>;
inline constexpr size_t kWordsInARun = 4;

inline void PackRuns(const Label& label, RunWords& words) {
  for (const RecordRun& run : label) {
    words.Add(run.unit);
    words.Add(run.first);
    words.Add(run.count);
    words.Add(run.checksum);
  }
}

// `words` points at a run that PackRuns wrote.
inline RecordRun RunAt(const uint64_t* words) {
  return {.unit = static_cast<int64_t>(words[0]),
          .first = static_cast<int64_t>(words[1]),
          .count = static_cast<uint32_t>(words[2]),
          .checksum = static_cast<uint32_t>(words[3])};
}

// Refuses words that PackRuns could not have written for real records.
absl::Status CheckRuns(absl::Span<const uint64_t> words);
// Keeps the runs apart, even where they touch.
Label UnpackRuns(absl::Span<const uint64_t> words);

wire::UnitPlan ToWire(const UnitPlan& plan);
absl::StatusOr<UnitPlan> FromWire(const wire::UnitPlan& plan);

wire::Unit ToWire(const Unit& unit);
Unit FromWire(const wire::Unit& unit);
UnitAnswer FromWire(const wire::UnitReply& reply);

wire::UnitReport::Summary ToWire(const UnitSummary& summary);
UnitSummary FromWire(const wire::UnitReport::Summary& summary);

// Whether a number from a peer can be a position, an offset or a lap. A few such can be added up.
constexpr bool IsCount(int64_t number) { return number >= 0 && number <= int64_t{1} << 60U; }

// units.proto defines a list of gaps.
using Gaps = google::protobuf::RepeatedField<int64_t>;
void PackGaps(const OffsetSet& set, Gaps& gaps);
std::optional<OffsetSet> UnpackGaps(const Gaps& gaps);

// It may cut the message short.
wire::PipelineError ToWire(const absl::Status& error);
absl::Status FromWire(const wire::PipelineError& error);

}  // namespace feedline
