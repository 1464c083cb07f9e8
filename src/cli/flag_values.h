#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

// Reads flag values as people type them, with any spacing and letter case. An error's message says
// what was expected, and leaves the flag and its value to the caller.
namespace feedline {

// Always decimal, so that 05050 is not octal.
absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max);

// From 0 to 1, or from 0% to 100%.
absl::StatusOr<double> ParseFraction(std::string_view text);

// So many a second, with or without "/s". As in wrk2, k is a thousand and M a million.
absl::StatusOr<double> ParseRate(std::string_view text);

// A Unix time in seconds, or a date and time with its zone, as in RFC 3339.
absl::StatusOr<absl::Time> ParseMoment(std::string_view text);

// Bytes, or a number with a unit: KB, MB, GB and TB are powers of 1000; KiB and K, and so on, of
// 1024.
absl::StatusOr<int64_t> ParseSize(std::string_view text, int64_t max);

// Seconds, or a number with a unit such as ms, s or m.
absl::StatusOr<absl::Duration> ParseTime(std::string_view text, absl::Duration min,
                                         absl::Duration max);

absl::StatusOr<bool> ParseBool(std::string_view text);

// Returns the index of the name that matches. The text may have `optional_prefix` before it.
absl::StatusOr<size_t> ParseChoice(std::string_view text, const std::vector<std::string>& names,
                                   std::string_view optional_prefix = "");

// Refuses empty text. Use it where leaving a flag out has a meaning, so that an unset shell
// variable cannot choose that by accident.
absl::StatusOr<std::string_view> ParseNonEmpty(std::string_view text);

// "FIRST-LAST", both included.
absl::StatusOr<std::pair<int, int>> ParsePortRange(std::string_view text);

// "NAME=N,NAME=N". The names are left for the caller to check.
absl::StatusOr<std::vector<std::pair<std::string, int64_t>>> ParseCounts(std::string_view text);

// Comma-separated. Blank text is an empty list, but a blank entry is kept for the caller to refuse.
std::vector<std::string> ParseList(std::string_view text);

}  // namespace feedline
