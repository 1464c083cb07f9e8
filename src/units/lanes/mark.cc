#include "units/lanes/mark.h"

#include <algorithm>
#include <initializer_list>

#include "units/mix.h"

namespace feedline {
namespace {

void AddWords(RunWords& words, std::initializer_list<int64_t> numbers) {
  for (const int64_t number : numbers) words.Add(number);
}

template <typename Number>
int64_t WordFor(const std::optional<Number>& number) {
  return number.has_value() ? int64_t{*number} + 1 : 0;
}

// Past the end it gives zeros.
class WordReader {
 public:
  explicit WordReader(absl::Span<const uint64_t> words) : words_(words) {}

  bool at_end() const { return at_ >= words_.size(); }
  bool overran() const { return at_ > words_.size(); }

  int64_t Next() { return at_++ < words_.size() ? static_cast<int64_t>(words_[at_ - 1]) : 0; }
  uint32_t NextSmall() { return static_cast<uint32_t>(Next()); }
  UnitPlace NextPlace() { return {Next(), Next(), Next(), Next()}; }

  template <typename Number>
  std::optional<Number> NextOptional() {
    const int64_t word = Next();
    return word == 0 ? std::nullopt : std::optional(static_cast<Number>(word - 1));
  }

 private:
  absl::Span<const uint64_t> words_;
  size_t at_ = 0;
};

}  // namespace

uint32_t Mark::checksum() const {
  uint64_t sum = 0;
  for (const PlacedRun& run : runs) sum = Mix(sum + run.unit.begin, run.first + run.checksum);
  return static_cast<uint32_t>(sum);
}

void PackMark(const Mark& mark, RunWords& words) {
  AddWords(words, {static_cast<int64_t>(mark.kind), static_cast<int64_t>(mark.bytes),
                   std::ssize(mark.runs), std::ssize(mark.finished)});
  for (const auto& [unit, first, count, checksum] : mark.runs)
    AddWords(words, {unit.lap, unit.input, unit.begin, unit.end, first, count, checksum});
  for (const auto& [unit, summary] : mark.finished) {
    AddWords(words, {unit.lap, unit.input, unit.begin, unit.end, summary.records, summary.checksum,
                     summary.tally, WordFor(summary.source_size), WordFor(summary.source_before),
                     WordFor(summary.source_after)});
  }
}

std::optional<std::vector<Mark>> UnpackMarks(absl::Span<const uint64_t> words,
                                             const TakenRecords& taken) {
  if (!std::ranges::all_of(words,
                           [](uint64_t word) { return IsCount(static_cast<int64_t>(word)); }))
    return std::nullopt;
  std::vector<Mark> marks;
  WordReader reader(words);
  while (!reader.at_end()) {
    const int64_t kind = reader.Next();
    if (kind > static_cast<int64_t>(Mark::Kind::kQuit)) return std::nullopt;
    Mark& mark = marks.emplace_back();
    mark.kind = static_cast<Mark::Kind>(kind);
    mark.bytes = reader.NextSmall();
    const int64_t runs = reader.Next();
    const int64_t finished = reader.Next();
    while (std::ssize(mark.runs) < runs) {
      mark.runs.push_back(
          {reader.NextPlace(), reader.Next(), reader.NextSmall(), reader.NextSmall()});
      if (!taken.Fits(mark.runs.back().unit)) return std::nullopt;
    }
    while (std::ssize(mark.finished) < finished) {
      mark.finished.push_back({reader.NextPlace(),
                               {.records = reader.Next(),
                                .checksum = reader.NextSmall(),
                                .tally = reader.Next(),
                                .source_size = reader.NextOptional<int64_t>(),
                                .source_before = reader.NextOptional<uint32_t>(),
                                .source_after = reader.NextOptional<uint32_t>()}});
      if (!taken.Fits(mark.finished.back().unit)) return std::nullopt;
    }
  }
  if (reader.overran()) return std::nullopt;
  return marks;
}

}  // namespace feedline
