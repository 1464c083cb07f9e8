#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "services/journal/records.h"

namespace feedline {

class Sqlite;

// Where a journal's records go. For one thread at a time; calls block.
class Store {
 public:
  virtual ~Store() = default;

  // Makes all of `changes` durable, or none. After an error, either may be the case.
  virtual absl::Status Commit(const Records& changes) = 0;
};

// Keeps records in a dispatcher's work_dir, which it makes private, and locks until it is
// destroyed.
class FolderStore final : public Store {
 public:
  static constexpr int64_t kFormatVersion = 1;
  static constexpr const char* kDatabaseName = "dispatcher.db";

  // Creates the folder if need be, and gives what it holds to `load`, which returns DATA_LOSS for
  // records that make no sense. If that or anything else fails, stored state is left as it was.
  static absl::StatusOr<std::unique_ptr<FolderStore>> Open(
      const std::string& work_dir, absl::FunctionRef<absl::Status(const Records&)> load);
  ~FolderStore() override;

  absl::Status Commit(const Records& changes) override;

 private:
  explicit FolderStore(std::filesystem::path folder);

  absl::StatusOr<Records> Read();
  absl::Status CheckFormat();
  absl::Status CheckIntegrity();
  absl::StatusOr<Records> ReadRecords();
  absl::Status PrepareForWriting();
  absl::Status Write(const Records& changes);
  absl::Status Explain(const absl::Status& error) const;

  const std::filesystem::path folder_;
  std::unique_ptr<Sqlite> database_;
  bool is_new_ = false;
  int64_t commits_ = 0;
  // Holds the number of commits. SQLite mistakes an emptied file for a new database, and a damaged
  // log for one that a crash cut short. With this count, neither can pass for an earlier state. It
  // is written after each commit and never synced, so it can be behind but never ahead.
  std::ofstream commit_count_file_;
};

// Refuses a work_dir that cannot be a folder on this machine.
absl::Status CheckWorkDir(const std::string& work_dir);

}  // namespace feedline
