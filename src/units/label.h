#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"

// Labels, which say which records an element holds. docs/architecture.md explains units, records
// and labels.
namespace feedline {

// Consecutive records of one unit.
struct RecordRun {
  int64_t unit = 0;
  // The first record's offset in the unit, from 0.
  int64_t first = 0;
  uint32_t count = 0;
  // The sum of the records' checksums, modulo 2^32.
  uint32_t checksum = 0;

  int64_t end() const { return first + count; }
  bool operator==(const RecordRun&) const = default;
};

// Names the records that an element holds. It is empty unless the epoch is divided into units.
class Label : public absl::InlinedVector<RecordRun, 1> {
 public:
  using InlinedVector::InlinedVector;
  // Writes the inline run once. Moving a label copies it, and GCC would call that uninitialized.
  Label() : InlinedVector(1) { clear(); }
};

inline void Append(Label& label, const RecordRun& run) {
  RecordRun* last = label.empty() ? nullptr : &label.back();
  if (last == nullptr || last->unit != run.unit || last->end() != run.first ||
      run.count > UINT32_MAX - last->count) {
    label.push_back(run);
    return;
  }
  last->count += run.count;
  last->checksum += run.checksum;
}

inline void Append(Label& label, const Label& more) {
  for (const RecordRun& run : more) Append(label, run);
}

}  // namespace feedline
