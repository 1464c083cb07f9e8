#include "engine/tensorflow/remedies.h"

#include <filesystem>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "xla/tsl/platform/errors.h"

// TensorFlow gives these errors no code of their own, so this file goes by their text. If a text
// changes, the error only loses its remedy, and a test in test/python/test_pipelines.py fails.
namespace feedline {
namespace {

// From either of the ways in which TensorFlow says that a file is missing.
std::optional<std::string_view> MissingPath(std::string_view message) {
  constexpr std::string_view kNoMetadata = "Could not find metadata file [";
  if (const size_t start = message.find(kNoMetadata); start != std::string_view::npos) {
    message.remove_prefix(start + kNoMetadata.size());
    return message.substr(0, message.rfind(']'));
  }
  const size_t end = message.find("; No such file or directory");
  if (end == std::string_view::npos) return std::nullopt;
  const size_t context = message.rfind(": ", end);
  const size_t start = context == std::string_view::npos ? 0 : context + 2;
  return message.substr(start, end - start);
}

std::string RemedyForMissing(std::string_view path, std::string_view role) {
  if (path.starts_with('/') || absl::StrContains(path, "://"))
    return absl::StrCat("The ", role, " must see that path on its own machine.");
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::current_path(error);
  return absl::StrCat("The path is relative, so the ", role, " looked in its own folder, ",
                      error ? "which has been deleted" : folder.string(), ". Give a full path.");
}

std::string RemedyForUnsplit(std::string_view message) {
  if (absl::StrContains(message, "type CSVDataset")) {
    return "A CsvDataset cannot be divided among workers, but a list of its files can. Write "
           "Dataset.from_tensor_slices(files).flat_map(lambda file: CsvDataset(file, ...)).";
  }
  if (absl::StrContains(message, "type LoadDataset")) {
    return "What Dataset.save has written cannot be divided among workers. Save it with "
           "feedline.save instead, or read it whole from each worker with 'parallel_epochs'.";
  }
  return "Begin the pipeline with range, from_tensor_slices or list_files, and read that source in "
         "a flat_map. Or read it whole from each worker with 'parallel_epochs'.";
}

std::string RemedyFor(const absl::Status& status, std::string_view role) {
  const std::string_view message = status.message();
  if (absl::IsUnimplemented(status) && absl::StrContains(message, "Cannot create split providers"))
    return RemedyForUnsplit(message);
  if (!absl::IsNotFound(status)) return "";
  if (const auto path = MissingPath(message); path.has_value())
    return RemedyForMissing(*path, role);
  if (absl::StrContains(message, "Could not find resource")) {
    return "The pipeline uses a resource, such as an iterator or a queue, that stays in the "
           "trainer's process. Move that step after distribute.";
  }
  return "";
}

}  // namespace

absl::Status WithRemedy(const absl::Status& status, std::string_view role) {
  const std::string remedy = RemedyFor(status, role);
  if (remedy.empty()) return status;
  const std::string_view joint = status.message().ends_with('.') ? " " : ". ";
  return tsl::errors::CreateWithUpdatedMessage(status,
                                               absl::StrCat(status.message(), joint, remedy));
}

}  // namespace feedline
