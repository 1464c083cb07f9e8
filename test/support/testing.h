#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/absl_check.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"

namespace feedline {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// For a Status or a StatusOr.
template <typename Result>
testing::AssertionResult IsOk(const Result& result) {
  return testing::AssertionResult(result.ok()) << StatusOf(result);
}

template <typename Result>
testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                               std::string_view phrase = "") {
  const absl::Status status = StatusOf(result);
  return testing::AssertionResult(status.code() == code &&
                                  absl::StrContains(status.message(), phrase))
         << "got " << status;
}

// For set-up that the test is not about.
template <typename T>
T Must(absl::StatusOr<T> result) {
  ABSL_CHECK_OK(result);
  return *std::move(result);
}

// Waits for another thread to make `condition` true. The limit only keeps a failure from hanging.
[[nodiscard]] inline bool Eventually(absl::FunctionRef<bool()> condition) {
  const absl::Time limit = absl::Now() + absl::Seconds(60);
  while (!condition()) {
    if (absl::Now() > limit) return false;
    absl::SleepFor(absl::Microseconds(200));
  }
  return true;
}

inline std::vector<int64_t> Sorted(std::vector<int64_t> numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

inline std::vector<int64_t> UpTo(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

using Code = absl::StatusCode;

}  // namespace feedline
