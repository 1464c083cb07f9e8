#include "units/unit_dealer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "feedline/dataset.h"

namespace feedline {
namespace {

// Units shrink towards the end, so that tasks end together, but by no more than this factor.
constexpr int64_t kTaper = 32;

}  // namespace

UnitDealer::UnitDealer(const wire::UnitPlan& plan, stored::UnitCursor& cursor)
    : plan_(plan), cursor_(cursor) {
  for (int i = 0; i < plan.inputs_size(); ++i) cursor_.add_inputs();
  ResetInputs();
  if (plan.laps() == 0) {
    for (stored::UnitCursor::Input& input : *cursor_.mutable_inputs()) input.set_size(0);
  }
  cursor_.set_laps(lap_is_dealt() ? 1 : plan.laps());
}

void UnitDealer::ResetInputs() {
  for (int i = 0; i < plan_.inputs_size(); ++i) {
    cursor_.mutable_inputs(i)->set_next(0);
    cursor_.mutable_inputs(i)->set_size(plan_.inputs(i).size());
  }
}

bool UnitDealer::IsConsistent() const {
  return cursor_.inputs_size() == plan_.inputs_size() && lap() >= 0 && lap() < INT64_MAX / 2 &&
         std::ranges::all_of(cursor_.inputs(), [](const auto& input) { return input.next() >= 0; });
}

bool UnitDealer::is_dealt(int input) const {
  const stored::UnitCursor::Input& place = cursor_.inputs(input);
  return place.next() >= (place.size() >= 0 ? place.size() : INT64_MAX);
}

bool UnitDealer::lap_is_dealt() const {
  for (int input = 0; input < cursor_.inputs_size(); ++input) {
    if (!is_dealt(input)) return false;
  }
  return true;
}

std::optional<double> UnitDealer::progress() const {
  if (done()) return 1;
  double dealt = 0;
  double size = 0;
  for (const stored::UnitCursor::Input& input : cursor_.inputs()) {
    if (input.size() < 0 || endless_laps()) return std::nullopt;
    dealt += static_cast<double>(std::min(input.next(), input.size()));
    size += static_cast<double>(input.size());
  }
  return (static_cast<double>(lap()) + dealt / std::max(size, 1.0)) /
         static_cast<double>(cursor_.laps());
}

std::optional<Unit> UnitDealer::Deal(const wire::UnitReport::Wish& wish, int64_t sharers) {
  int input = static_cast<int>(std::max<int64_t>(wish.input(), 0));
  while (wish.input() < 0 && input + 1 < cursor_.inputs_size() && is_dealt(input)) ++input;
  if (is_dealt(input)) return std::nullopt;
  stored::UnitCursor::Input& place = *cursor_.mutable_inputs(input);
  const int64_t left = (place.size() >= 0 ? place.size() : INT64_MAX) - place.next();
  const int64_t step = AsPositions(plan_.inputs(input).step());
  const int64_t size = DivideRoundingUp(ChooseSize(input, wish, sharers), step) * step;
  const int64_t begin = place.next();
  place.set_next(begin + std::min(size, left));
  // The source will probably end where it did before, and then later units would all be empty.
  if (place.size() == kUnknownSize && place.has_last_size() && place.next() >= place.last_size()) {
    place.set_next(begin + std::min(kRestOfASource, left));
    place.set_size(place.next());
  }
  return Unit{.lap = lap(), .input = input, .begin = begin, .end = place.next()};
}

int64_t UnitDealer::ChooseSize(int input, const wire::UnitReport::Wish& wish,
                               int64_t sharers) const {
  if (const int64_t fixed = plan_.inputs(input).fixed_positions(); fixed > 0)
    return AsPositions(fixed);
  // A wish for any input was sized for the first.
  const bool fits = wish.input() >= 0 || input == 0;
  const int64_t least = AsPositions(
      std::max(fits ? wish.least_positions() : 1, plan_.inputs(input).least_positions()));
  const int64_t wanted = AsPositions(fits ? wish.positions() : 1);
  const stored::UnitCursor::Input& place = cursor_.inputs(input);
  const bool laps_for_all = endless_laps() || cursor_.laps() - lap() > sharers;
  if (place.size() < 0 || laps_for_all) return std::max(wanted, least);
  const int64_t even = EvenShare(place.size(), sharers, least);
  const int64_t tapered = std::max((place.size() - place.next()) / sharers / 2, wanted / kTaper);
  return std::max(even, std::min(wanted, tapered));
}

void UnitDealer::BeginNextLap() {
  if (is_last_lap() || !lap_is_dealt()) return;
  cursor_.set_lap(lap() + 1);
  ResetInputs();
}

void UnitDealer::OnFinished(const Unit& unit, const wire::UnitReport::Summary& summary) {
  stored::UnitCursor::Input& place = *cursor_.mutable_inputs(static_cast<int>(unit.input));
  if (summary.records() > 0) place.set_had_record(true);
  place.set_tally(place.tally() + std::min(summary.tally(), INT64_MAX - place.tally()));
  if (summary.has_source_size()) place.set_last_size(summary.source_size());
  if (summary.has_source_size() && unit.lap == lap() && place.size() < 0)
    place.set_size(summary.source_size());
}

std::optional<int64_t> UnitDealer::SuspectFirstPass(int64_t input) const {
  const stored::UnitCursor::Input& place = cursor_.inputs(static_cast<int>(input));
  const int64_t pass_size = plan_.inputs(static_cast<int>(input)).pass_size();
  const bool suspect = place.size() == kEndlessSize && !place.had_record() && pass_size > 0 &&
                       place.next() >= pass_size;
  return suspect ? std::optional(pass_size) : std::nullopt;
}

void UnitDealer::EndInput(int64_t input) {
  stored::UnitCursor::Input& place = *cursor_.mutable_inputs(static_cast<int>(input));
  place.set_size(place.next());
}

absl::Status UnitDealer::CheckTallies() const {
  absl::Status status;
  for (int input = 0; input < plan_.inputs_size(); ++input)
    status.Update(
        CheckTally(plan_.inputs(input).tally(), cursor_.inputs(input).tally(), plan_.laps()));
  return status;
}

absl::Status CheckTally(int64_t expected, int64_t counted, int64_t laps) {
  if (expected < 0 || laps <= 0 || (counted % laps == 0 && counted / laps == expected))
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("Input dataset was expected to contain ", expected, " elements but contained ",
                   counted / laps, ". Correct assert_cardinality, or check the files."));
}

}  // namespace feedline
