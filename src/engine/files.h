#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "feedline/engine.h"

// A file system, as snapshots need it. Any call here may block for any time.
namespace feedline {

enum class Durability : uint8_t { kCached, kSynced };

// A file that is being written. Used by one thread at a time. If it is destroyed before Close, any
// part of its bytes may remain.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  virtual absl::Status Append(std::string_view bytes) = 0;

  // Closes the file. Synced bytes survive a power cut. The file's name survives only once its
  // folder has been synced too.
  virtual absl::Status Close(Durability durability) = 0;
};

// The operations on one file system. Thread-safe. A missing path gives NOT_FOUND, and every error
// names its path.
class Files {
 public:
  virtual ~Files() = default;

  // Empties the file if it exists.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) = 0;
  virtual absl::StatusOr<std::string> Read(const std::string& path) = 0;
  virtual absl::StatusOr<int64_t> Size(const std::string& path) = 0;
  virtual absl::StatusOr<bool> Exists(const std::string& path) = 0;

  // Atomic, and replaces a file at `to`.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;

  // A file, a link or an empty folder.
  virtual absl::Status Remove(const std::string& path) = 0;

  // Bare names, in no order.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& folder) = 0;

  // Makes no parents. ALREADY_EXISTS if the name is taken.
  virtual absl::Status MakeFolder(const std::string& path) = 0;

  // Makes the folder's present list of names survive a power cut.
  virtual absl::Status SyncFolder(const std::string& folder) = 0;
};

// Whether `path` has no scheme, or file://.
bool IsLocalPath(std::string_view path);

// Returns a local path without its file:// scheme.
std::string PlainPath(std::string_view path);

// Returns the file system for local paths. TensorFlow's own will not do, since it never syncs.
std::shared_ptr<Files> LocalFiles();

// An engine that brings its own file systems.
class EngineWithFiles : public Engine {
 public:
  virtual absl::StatusOr<std::shared_ptr<Files>> OwnFilesFor(const std::string& path) = 0;
};

// The file system that holds `path`: the engine's if it has any, and otherwise the local one or
// TensorFlow's.
absl::StatusOr<std::shared_ptr<Files>> FilesFor(Engine& engine, const std::string& path);

}  // namespace feedline
