#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "loadtest/results/verdict.h"

// What `feedline bench` and `feedline bench-report` do with a result.
namespace feedline {

struct BenchOutput {
  std::vector<Threshold> thresholds;
  std::vector<std::string> baseline_files;
  double tolerance = Standards().tolerance;
  bool json = false;
  std::string html_file;
};

void AddOutputFlags(CLI::App& command, BenchOutput& output);

absl::StatusOr<std::vector<LoadResult>> ReadSavedResults(const std::vector<std::string>& files);

// Reads the baselines and checks that the report can be written, so that a mistake in those flags
// shows before the run and not after it.
absl::StatusOr<Standards> PrepareOutput(const BenchOutput& output, bool for_sweep);

// Prints the result and writes its report, and then fails if it misses the standards.
absl::Status JudgeAndPrint(const LoadResult& result, const Standards& standards,
                           const BenchOutput& output);

}  // namespace feedline
