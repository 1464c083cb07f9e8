#include "services/journal/store.h"

#include <map>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "reactor/text_file.h"
#include "services/journal/file_locks.h"
#include "services/journal/private_folder.h"
#include "services/journal/sqlite.h"

namespace feedline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCommitCountName = "dispatcher.commits";
constexpr const char* kStockJournalName = "tf_data_dispatcher_journal";
// "FDLN".
constexpr int64_t kApplicationId = 0x46444C4E;
// A graph can be twice SQLite's limit on a value, so long values take several rows.
constexpr size_t kPartBytes = size_t{16} << 20U;

int64_t Checksum(std::string_view key, std::string_view value) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::ComputeCrc32c(key), value));
}

bool HasBytes(const fs::path& file) {
  std::error_code error;
  return fs::file_size(file, error) > 0 && !error;
}

}  // namespace

absl::Status CheckWorkDir(const std::string& work_dir) {
  if (!absl::StrContains(work_dir, "://")) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "work_dir is '", work_dir,
      "', which is a URL. Give the path of a folder on a disk that this machine mounts."));
}

FolderStore::FolderStore(fs::path folder) : folder_(std::move(folder)) {}

FolderStore::~FolderStore() = default;

absl::StatusOr<std::unique_ptr<FolderStore>> FolderStore::Open(
    const std::string& work_dir, absl::FunctionRef<absl::Status(const Records&)> load) {
  FL_RETURN_IF_ERROR(CheckWorkDir(work_dir));
  std::error_code error;
  // Absolute, since SQLite may read a name that begins with "file:" as a URL.
  std::unique_ptr<FolderStore> store(new FolderStore(fs::absolute(work_dir, error)));
  if (fs::exists(store->folder_ / kStockJournalName, error)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "work_dir '", work_dir, "' holds a journal of TensorFlow's dispatcher (", kStockJournalName,
        "), which Feedline cannot read. Let its jobs finish there, or choose another work_dir."));
  }
  std::ifstream mounts("/proc/self/mounts");
  FL_RETURN_IF_ERROR(CheckLocksAreShared(fs::weakly_canonical(store->folder_, error), mounts));
  const std::string database = kDatabaseName;
  if (const absl::Status status = MakePrivate(
          store->folder_, {database, database + "-wal", database + "-journal", kCommitCountName});
      !status.ok()) {
    return store->Explain(status);
  }

  const absl::StatusOr<Records> records = store->Read();
  absl::Status status = records.ok() ? load(*records) : records.status();
  if (status.ok()) status = store->PrepareForWriting();
  if (!status.ok()) return store->Explain(status);
  return store;
}

absl::StatusOr<Records> FolderStore::Read() {
  const fs::path file = folder_ / kDatabaseName;
  int64_t counted = 0;
  std::ifstream(folder_ / kCommitCountName) >> counted;
  const bool has_log = HasBytes(file.string() + "-wal");
  if ((counted > 0 || has_log) && !HasBytes(file))
    return absl::DataLossError("it is missing or empty");

  // SQLite gives its other files the permissions of this one, and reports any failure to make it.
  WriteNewFile(file, "", 0600);
  FL_ASSIGN_OR_RETURN(database_, Sqlite::Open(file));
  database_->SetCheckpointOnClose(!has_log);
  // Holds the lock from the first read until the close, and needs no shared memory.
  FL_RETURN_IF_ERROR(database_->Run("PRAGMA locking_mode = EXCLUSIVE"));
  FL_ASSIGN_OR_RETURN(const int64_t tables,
                      database_->QueryInteger("SELECT count(*) FROM sqlite_schema"));
  is_new_ = tables == 0;
  if (!is_new_) {
    FL_RETURN_IF_ERROR(CheckFormat());
    FL_RETURN_IF_ERROR(CheckIntegrity());
    FL_ASSIGN_OR_RETURN(commits_, database_->QueryInteger("SELECT count FROM commits"));
  }
  if (commits_ < counted) {
    return absl::DataLossError(absl::StrCat("it holds ", commits_, " commits, but ",
                                            kCommitCountName, " says that ", counted,
                                            " were made"));
  }
  return is_new_ ? Records() : ReadRecords();
}

absl::Status FolderStore::CheckFormat() {
  FL_ASSIGN_OR_RETURN(const int64_t application, database_->QueryInteger("PRAGMA application_id"));
  FL_ASSIGN_OR_RETURN(const int64_t version, database_->QueryInteger("PRAGMA user_version"));
  if (version > kFormatVersion && application == kApplicationId) {
    return absl::FailedPreconditionError(
        absl::StrCat("The state in work_dir '", folder_.string(), "' has format version ", version,
                     ", from a newer Feedline; this one reads version ", kFormatVersion,
                     ". Use that release, or another work_dir."));
  }
  if (version != kFormatVersion || application != kApplicationId)
    return absl::DataLossError("Feedline did not write it");
  return absl::OkStatus();
}

absl::Status FolderStore::CheckIntegrity() {
  std::string verdict;
  FL_RETURN_IF_ERROR(database_->ForEachRow(
      "PRAGMA integrity_check(1)", {}, [&verdict](Sqlite::Row row) { verdict = row.Bytes(0); }));
  return verdict == "ok" ? absl::OkStatus()
                         : absl::DataLossError("it fails SQLite's integrity check");
}

absl::StatusOr<Records> FolderStore::ReadRecords() {
  std::map<std::string, std::string> values;
  bool intact = true;
  FL_RETURN_IF_ERROR(database_->ForEachRow(
      "SELECT key, value, checksum FROM records ORDER BY key, part", {}, [&](Sqlite::Row row) {
        intact = intact && Checksum(row.Bytes(0), row.Bytes(1)) == row.Integer(2);
        values[std::string(row.Bytes(0))].append(row.Bytes(1));
      }));
  if (!intact) return absl::DataLossError("a record does not match its checksum");
  Records records;
  for (auto& [key, value] : values)
    records[key] = std::make_shared<const std::string>(std::move(value));
  return records;
}

absl::Status FolderStore::PrepareForWriting() {
  database_->SetCheckpointOnClose(true);
  // The files shrink with the state, and a commit returns only when it is on the disk.
  if (is_new_) FL_RETURN_IF_ERROR(database_->Run("PRAGMA auto_vacuum = FULL"));
  for (const char* setting : {"journal_mode = WAL", "journal_size_limit = 1048576",
                              "wal_autocheckpoint = 200", "synchronous = FULL"}) {
    FL_RETURN_IF_ERROR(database_->Run(absl::StrCat("PRAGMA ", setting)));
  }
  FL_RETURN_IF_ERROR(database_->Run("BEGIN EXCLUSIVE"));
  if (is_new_) {
    FL_RETURN_IF_ERROR(database_->Run(absl::StrCat("PRAGMA application_id = ", kApplicationId)));
    FL_RETURN_IF_ERROR(database_->Run(absl::StrCat("PRAGMA user_version = ", kFormatVersion)));
    FL_RETURN_IF_ERROR(
        database_->Run("CREATE TABLE records (key BLOB, part INTEGER, checksum INTEGER, value "
                       "BLOB, PRIMARY KEY (key, part))"));
    FL_RETURN_IF_ERROR(database_->Run("CREATE TABLE commits AS SELECT 0 AS count"));
  }
  FL_RETURN_IF_ERROR(database_->Run("COMMIT"));
  WriteNewFile(folder_ / kCommitCountName, "", 0600);
  commit_count_file_.open(folder_ / kCommitCountName);
  commit_count_file_ << commits_ << '\n' << std::flush;
  return absl::OkStatus();
}

absl::Status FolderStore::Commit(const Records& changes) {
  if (const absl::Status status = Write(changes); !status.ok()) {
    // SQLite may have rolled back by itself. The checkpoint frees what the attempt took of the
    // disk.
    database_->Run("ROLLBACK").IgnoreError();
    database_->Run("PRAGMA wal_checkpoint(TRUNCATE)").IgnoreError();
    return absl::UnavailableError(absl::StrCat(
        "The dispatcher cannot write to its work_dir '", folder_.string(), "': ", status.message(),
        ". Free some space there; nothing is lost meanwhile."));
  }
  commit_count_file_.clear();
  commit_count_file_.seekp(0) << ++commits_ << '\n' << std::flush;
  return absl::OkStatus();
}

absl::Status FolderStore::Write(const Records& changes) {
  FL_RETURN_IF_ERROR(database_->Run("BEGIN"));
  for (const auto& [key, value] : changes) {
    int64_t parts = 0;
    for (size_t start = 0; value != nullptr && (start == 0 || start < value->size());
         start += kPartBytes) {
      const std::string_view part = std::string_view(*value).substr(start, kPartBytes);
      FL_RETURN_IF_ERROR(
          database_->Run("INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                         "checksum = excluded.checksum, value = excluded.value",
                         {key, parts++, Checksum(key, part), part}));
    }
    FL_RETURN_IF_ERROR(
        database_->Run("DELETE FROM records WHERE key = ? AND part >= ?", {key, parts}));
  }
  FL_RETURN_IF_ERROR(database_->Run("UPDATE commits SET count = ?", {commits_ + 1}));
  return database_->Run("COMMIT");
}

absl::Status FolderStore::Explain(const absl::Status& error) const {
  const std::string folder = absl::StrCat("work_dir '", folder_.string(), "'");
  // SQLite takes a lack of locks for a lock that is held, or for any failure of the disk.
  if (absl::IsAlreadyExists(error) || absl::IsUnavailable(error))
    FL_RETURN_IF_ERROR(CheckLocksWork(folder_));
  if (absl::IsAlreadyExists(error)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Another dispatcher is using ", folder, ". Stop it first, or choose another work_dir."));
  }
  if (absl::IsDataLoss(error)) {
    return absl::DataLossError(
        absl::StrCat(kDatabaseName, " in ", folder, " is damaged: ", error.message(),
                     ". Nothing was changed. Restore the whole folder from a copy, or choose an "
                     "empty one and restart the trainers."));
  }
  if (absl::IsUnavailable(error)) {
    return absl::FailedPreconditionError(
        absl::StrCat("Cannot use ", folder, ": ", error.message(),
                     ". It must be a folder that can be written to, with room."));
  }
  return error;
}

}  // namespace feedline
