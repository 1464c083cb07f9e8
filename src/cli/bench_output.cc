#include "cli/bench_output.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "engine/errors.h"
#include "loadtest/reports/html_report.h"
#include "loadtest/reports/json_report.h"
#include "loadtest/reports/table_report.h"
#include "loadtest/results/comparison.h"
#include "reactor/macros.h"
#include "reactor/text_file.h"
#include "services/common/text.h"

namespace feedline {
namespace {

constexpr size_t kMostSavedResults = 200;
constexpr size_t kMostResultBytes = 16 << 20;
constexpr size_t kLongestVerdictBytes = 2000;

absl::Status WriteReport(const std::string& path, std::string_view text, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  if (file << text << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno,
                             absl::StrCat("--html is '", path, "', which cannot be written"));
}

}  // namespace

void AddOutputFlags(CLI::App& command, BenchOutput& output) {
  FlagSet flags(command, "Result");
  flags
      .AddAction(
          "--threshold", "BOUND", Threshold::Parse,
          [&output](Threshold threshold) { output.thresholds.push_back(std::move(threshold)); },
          "Fail unless the result meets this, such as 'p99<50ms' or 'rate>=1000'; give any number")
      ->trigger_on_parse();
  flags
      .AddAction(
          "--baseline", "PATH", ParseNonEmpty,
          [&output](std::string_view path) { output.baseline_files.emplace_back(path); },
          "Fail if the result is worse than this saved one; give several to allow for their spread")
      ->trigger_on_parse();
  flags
      .Add("--tolerance", "FRACTION", output.tolerance, ParseFraction,
           "How much worse it may be, beyond the baseline's noise [10%]")
      ->needs("--baseline");
  flags.Switch("--json", output.json, "Print the result as JSON");
  flags.Add("--html", "PATH", output.html_file, ParseNonEmpty,
            "Also write a report with plots, as one file");
}

absl::StatusOr<std::vector<LoadResult>> ReadSavedResults(const std::vector<std::string>& files) {
  if (files.size() > kMostSavedResults) {
    return absl::InvalidArgumentError(absl::StrCat("There are ", files.size(),
                                                   " results, but the limit is ", kMostSavedResults,
                                                   ". Merge them in groups."));
  }
  std::vector<LoadResult> results;
  for (const std::string& path : files) {
    const absl::StatusOr<std::string> text = ReadTextFile(path, kMostResultBytes);
    absl::StatusOr<LoadResult> result = text.ok() ? ParseJsonResult(*text) : text.status();
    FL_RETURN_IF_ERROR(Explained(result.status(), absl::StrCat("The result '", path, "'")));
    results.push_back(*std::move(result));
  }
  return results;
}

absl::StatusOr<Standards> PrepareOutput(const BenchOutput& output, bool for_sweep) {
  Standards standards{.thresholds = output.thresholds, .tolerance = output.tolerance};
  FL_ASSIGN_OR_RETURN(standards.baselines, ReadSavedResults(output.baseline_files));
  for (size_t i = 0; i < standards.baselines.size(); ++i) {
    FL_RETURN_IF_ERROR(Explained(CheckBaseline(standards.baselines[i], for_sweep),
                                 absl::StrCat("The baseline '", output.baseline_files[i], "'")));
  }
  if (output.html_file.empty()) return standards;
  std::error_code ignored;
  const bool existed =
      std::filesystem::exists(std::filesystem::symlink_status(output.html_file, ignored));
  FL_RETURN_IF_ERROR(WriteReport(output.html_file, "", std::ios::app));
  if (!existed) std::filesystem::remove(output.html_file, ignored);
  return standards;
}

absl::Status JudgeAndPrint(const LoadResult& result, const Standards& standards,
                           const BenchOutput& output) {
  const LoadVerdict verdict = JudgeResult(result, standards);
  absl::Status status = PrintUnlessPipeIsClosed(output.json ? FormatJson(result, verdict)
                                                            : FormatTable(result, verdict));
  if (!output.html_file.empty())
    status.Update(WriteReport(output.html_file, FormatHtml(result, verdict), std::ios::trunc));
  const absl::Status missed = verdict.ToStatus();
  status.Update({missed.code(), Printable(missed.message(), kLongestVerdictBytes)});
  return status;
}

}  // namespace feedline
