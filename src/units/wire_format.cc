#include "units/wire_format.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace feedline {

absl::Status CheckRuns(absl::Span<const uint64_t> words) {
  constexpr uint64_t kLargestOffset = uint64_t{1} << 62U;
  bool valid = words.size() % kWordsInARun == 0;
  for (size_t at = 0; valid && at < words.size(); at += kWordsInARun)
    valid = words[at + 1] < kLargestOffset && words[at + 2] <= UINT32_MAX;
  if (valid) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "A label of ", words.size(), " numbers names no records. Run the same release everywhere."));
}

Label UnpackRuns(absl::Span<const uint64_t> words) {
  Label label;
  for (size_t at = 0; at + kWordsInARun <= words.size(); at += kWordsInARun)
    label.push_back(RunAt(&words[at]));
  return label;
}

wire::UnitPlan ToWire(const UnitPlan& plan) {
  wire::UnitPlan message;
  for (const UnitPlan::Input& input : plan.inputs) {
    wire::UnitPlan::Input& added = *message.add_inputs();
    added.set_size(input.size);
    added.set_pass_size(input.pass_size);
    added.set_least_positions(input.least_positions);
    added.set_least_records(input.least_records);
    added.set_step(input.step);
    added.set_tally(input.tally);
    added.set_fixed_positions(input.fixed_positions);
    added.set_expands(input.expands);
  }
  message.set_laps(plan.laps);
  message.set_batches_span_laps(plan.batches_span_laps);
  message.set_one_worker(plan.one_worker);
  message.set_bottleneck(plan.bottleneck);
  message.set_details(plan.details);
  message.set_batch_size(plan.batch_size);
  message.set_drops_remainder(plan.drops_remainder);
  message.set_layout(plan.layout);
  message.set_records_draw(plan.records_draw);
  return message;
}

absl::StatusOr<UnitPlan> FromWire(const wire::UnitPlan& plan) {
  if (plan.inputs().empty())
    return absl::InvalidArgumentError("The plan has no input. Run the same release everywhere.");
  UnitPlan parsed{.laps = plan.laps(),
                  .batches_span_laps = plan.batches_span_laps(),
                  .one_worker = plan.one_worker(),
                  .bottleneck = plan.bottleneck(),
                  .details = plan.details(),
                  .batch_size = std::max(plan.batch_size(), kIrregularBatches),
                  .drops_remainder = plan.drops_remainder(),
                  .layout = plan.layout(),
                  .records_draw = plan.records_draw()};
  for (const wire::UnitPlan::Input& input : plan.inputs()) {
    parsed.inputs.push_back({.size = input.size(),
                             .pass_size = input.pass_size(),
                             .least_positions = input.least_positions(),
                             .least_records = input.least_records(),
                             .step = input.step(),
                             .tally = input.tally(),
                             .fixed_positions = input.fixed_positions(),
                             .expands = input.expands()});
  }
  return parsed;
}

wire::Unit ToWire(const Unit& unit) {
  wire::Unit message;
  message.set_id(unit.id);
  message.set_lap(unit.lap);
  message.set_input(unit.input);
  message.set_begin(unit.begin);
  message.set_end(unit.end);
  for (const auto& [first, end] : unit.skip.ranges()) {
    message.add_skip(first);
    message.add_skip(end);
  }
  message.set_skip_checksum(unit.skip_checksum);
  message.set_failures(unit.failures);
  if (unit.checksum.has_value()) message.set_checksum(*unit.checksum);
  return message;
}

Unit FromWire(const wire::Unit& unit) {
  Unit parsed{.id = unit.id(),
              .lap = unit.lap(),
              .input = unit.input(),
              .begin = unit.begin(),
              .end = unit.end(),
              .skip_checksum = unit.skip_checksum(),
              .failures = unit.failures()};
  if (unit.has_checksum()) parsed.checksum = unit.checksum();
  for (int at = 0; at + 1 < unit.skip_size(); at += 2)
    parsed.skip.Insert(std::max<int64_t>(unit.skip(at), 0), unit.skip(at + 1));
  return parsed;
}

UnitAnswer FromWire(const wire::UnitReply& reply) {
  using enum UnitAnswer::Kind;
  if (reply.kind() == wire::UnitReply::UNIT) return {kUnit, FromWire(reply.unit())};
  if (reply.kind() == wire::UnitReply::GIVE_BACK) return {kGiveBack};
  return {reply.kind() == wire::UnitReply::FLUSH ? kFlush : kNothing};
}

wire::UnitReport::Summary ToWire(const UnitSummary& summary) {
  wire::UnitReport::Summary message;
  message.set_unit(summary.unit);
  message.set_records(summary.records);
  message.set_checksum(summary.checksum);
  message.set_tally(summary.tally);
  if (summary.source_size.has_value()) message.set_source_size(*summary.source_size);
  if (summary.source_before.has_value()) message.set_source_before(*summary.source_before);
  if (summary.source_after.has_value()) message.set_source_after(*summary.source_after);
  return message;
}

UnitSummary FromWire(const wire::UnitReport::Summary& summary) {
  UnitSummary parsed{.unit = summary.unit(),
                     .records = summary.records(),
                     .checksum = summary.checksum(),
                     .tally = summary.tally()};
  if (summary.has_source_size()) parsed.source_size = summary.source_size();
  if (summary.has_source_before()) parsed.source_before = summary.source_before();
  if (summary.has_source_after()) parsed.source_after = summary.source_after();
  return parsed;
}

void PackGaps(const OffsetSet& set, Gaps& gaps) {
  int64_t last_end = 0;
  for (const auto& [first, end] : set.ranges()) {
    gaps.Add(first - last_end);
    gaps.Add(end - first);
    last_end = end;
  }
}

std::optional<OffsetSet> UnpackGaps(const Gaps& gaps) {
  if (gaps.size() % 2 != 0) return std::nullopt;
  OffsetSet set;
  int64_t end = 0;
  for (int at = 0; at < gaps.size(); at += 2) {
    if (!IsCount(gaps[at]) || !IsCount(gaps[at + 1]) || !IsCount(end)) return std::nullopt;
    const int64_t first = end + gaps[at];
    end = first + gaps[at + 1];
    set.Insert(first, end);
  }
  return IsCount(end) ? std::optional(std::move(set)) : std::nullopt;
}

wire::PipelineError ToWire(const absl::Status& error) {
  // The message will travel in gRPC's trailers, which are small.
  constexpr size_t kMessageBytes = 2048;
  wire::PipelineError message;
  message.set_code(error.raw_code());
  message.set_message(error.message().substr(0, kMessageBytes));
  return message;
}

absl::Status FromWire(const wire::PipelineError& error) {
  const bool is_error =
      error.code() > 0 && error.code() <= static_cast<int>(absl::StatusCode::kUnauthenticated);
  return {is_error ? static_cast<absl::StatusCode>(error.code()) : absl::StatusCode::kInternal,
          error.message()};
}

}  // namespace feedline
