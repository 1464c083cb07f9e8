#include "cli/flag_values.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace feedline {
namespace {

std::string Normalize(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

}  // namespace

absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max) {
  int64_t value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= min && value <= max) return value;
  if (max == INT64_MAX) return absl::InvalidArgumentError("a whole number");
  return absl::InvalidArgumentError(absl::StrCat("a whole number from ", min, " to ", max));
}

absl::StatusOr<double> ParseFraction(std::string_view text) {
  double value = 0;
  text = absl::StripAsciiWhitespace(text);
  const double whole = absl::ConsumeSuffix(&text, "%") ? 100 : 1;
  if (absl::SimpleAtod(text, &value) && value >= 0 && value <= whole) return value / whole;
  return absl::InvalidArgumentError("a number from 0 to 1, or a percentage");
}

absl::StatusOr<double> ParseRate(std::string_view text) {
  const std::string normal = absl::StrReplaceAll(Normalize(text), {{" ", ""}});
  std::string_view number = absl::StripSuffix(normal, "/s");
  double unit = 1;
  if (absl::ConsumeSuffix(&number, "k")) {
    unit = 1e3;
  } else if (absl::ConsumeSuffix(&number, "m")) {
    unit = 1e6;
  }
  double count = 0;
  if (absl::SimpleAtod(number, &count) && count * unit >= 1e-3 && count * unit <= 1e8)
    return count * unit;
  return absl::InvalidArgumentError("a rate a second such as 500, 0.5 or 20k, from 0.001 to 100M");
}

absl::StatusOr<absl::Time> ParseMoment(std::string_view text) {
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && std::isfinite(seconds))
    return absl::UnixEpoch() + absl::Seconds(seconds);
  const std::string normal =
      absl::StrReplaceAll(absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text)), {{" ", "T"}});
  if (absl::Time moment; absl::ParseTime(absl::RFC3339_full, normal, &moment, nullptr))
    return moment;
  return absl::InvalidArgumentError("a Unix time, or a time such as 2030-01-31T12:00:00Z");
}

absl::StatusOr<int64_t> ParseSize(std::string_view text, int64_t max) {
  const std::string normal = Normalize(text);
  std::string_view number = normal;
  const bool binary = absl::ConsumeSuffix(&number, "ib") || absl::ConsumeSuffix(&number, "i") ||
                      !absl::ConsumeSuffix(&number, "b");
  double unit = 1;
  if (const size_t power = number.empty() ? 0 : std::string_view("kmgt").find(number.back()) + 1;
      power > 0) {
    unit = std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power));
    number.remove_suffix(1);
  }
  double count = 0;
  // A fraction of a byte is most likely a forgotten unit.
  if (absl::SimpleAtod(number, &count) && count >= 0 && count * unit <= static_cast<double>(max) &&
      (unit > 1 || count == std::floor(count))) {
    return std::llround(count * unit);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a size such as 65536, 512MiB or 1.5GB, of at most ", max >> 30U, "GiB"));
}

absl::StatusOr<absl::Duration> ParseTime(std::string_view text, absl::Duration min,
                                         absl::Duration max) {
  std::string normal = absl::StrReplaceAll(Normalize(text), {{" ", ""}});
  if (!normal.empty() && absl::ascii_isdigit(normal.back())) normal += 's';
  absl::Duration value;
  if (absl::ParseDuration(normal, &value) && value >= min && value <= max) return value;
  return absl::InvalidArgumentError(absl::StrCat("a time such as 10s or 500ms, from ",
                                                 absl::FormatDuration(min), " to ",
                                                 absl::FormatDuration(max)));
}

absl::StatusOr<bool> ParseBool(std::string_view text) {
  bool value = false;
  if (absl::SimpleAtob(absl::StripAsciiWhitespace(text), &value)) return value;
  return absl::InvalidArgumentError("true or false");
}

absl::StatusOr<size_t> ParseChoice(std::string_view text, const std::vector<std::string>& names,
                                   std::string_view optional_prefix) {
  const std::string word = Normalize(absl::StripPrefix(Normalize(text), optional_prefix));
  const auto found = std::ranges::find(names, word, Normalize);
  if (found != names.end()) return found - names.begin();
  return absl::InvalidArgumentError(absl::StrCat("one of ", absl::StrJoin(names, ", ")));
}

absl::StatusOr<std::string_view> ParseNonEmpty(std::string_view text) {
  const std::string_view value = absl::StripAsciiWhitespace(text);
  if (value.empty()) return absl::InvalidArgumentError("a value, which cannot be empty");
  return value;
}

absl::StatusOr<std::pair<int, int>> ParsePortRange(std::string_view text) {
  const std::pair<std::string_view, std::string_view> ends =
      absl::StrSplit(text, absl::MaxSplits(absl::ByAnyChar("-:"), 1));
  const absl::StatusOr<int64_t> first = ParseInteger(ends.first, 1, 65535);
  const absl::StatusOr<int64_t> last = ParseInteger(ends.second, first.value_or(1), 65535);
  if (first.ok() && last.ok()) return std::pair<int, int>(*first, *last);
  return absl::InvalidArgumentError("a range such as 5050-5099, the lower first, within 1-65535");
}

absl::StatusOr<std::vector<std::pair<std::string, int64_t>>> ParseCounts(std::string_view text) {
  std::vector<std::pair<std::string, int64_t>> counts;
  for (const std::string_view entry : absl::StrSplit(text, ',')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(entry, absl::MaxSplits(absl::ByAnyChar("=:"), 1));
    const absl::StatusOr<int64_t> count = ParseInteger(parts.second, 0, INT64_MAX);
    if (!count.ok()) return absl::InvalidArgumentError("names with counts, such as worker=2,ps=1");
    counts.emplace_back(absl::StripAsciiWhitespace(parts.first), *count);
  }
  return counts;
}

std::vector<std::string> ParseList(std::string_view text) {
  if (absl::StripAsciiWhitespace(text).empty()) return {};
  std::vector<std::string> entries = absl::StrSplit(text, ',');
  for (std::string& entry : entries) absl::StripAsciiWhitespace(&entry);
  return entries;
}

}  // namespace feedline
