#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "units/taken_records.h"
#include "units/wire_format.h"

namespace feedline {

// What every rank is told about each element of a lane, and about the lane's end. Except for
// `bytes`, a mark is the same on any worker, and whichever element the lane was begun from.
struct Mark {
  enum class Kind : uint8_t {
    kElement,
    kEnd,
    // The lane has found many units in a row empty, and leaves the rest to the next leg.
    kQuit,
  };
  struct Finished {
    UnitPlace unit;
    UnitSummary summary;
  };

  // It covers the records' names too.
  uint32_t checksum() const;

  Kind kind = Kind::kElement;
  size_t bytes = 0;
  // The element's records. At the end, those that the pipeline dropped.
  absl::InlinedVector<PlacedRun, 1> runs;
  // The units before the last that the element draws on. At the end, all the rest.
  std::vector<Finished> finished;
};

void PackMark(const Mark& mark, RunWords& words);

// Returns nullopt unless the words are whole marks, of units that fit `taken`.
std::optional<std::vector<Mark>> UnpackMarks(absl::Span<const uint64_t> words,
                                             const TakenRecords& taken);

}  // namespace feedline
