#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "services/snapshot/format/layout.h"
#include "services/snapshot/writer/chunk_writer.h"

namespace feedline::snapshot {

// One writer's access to a stream's files. It fences off earlier writers, recovers from their
// crashes, and commits chunks. Used by one thread, which it blocks.
//
// Each writer has a folder of its own, with a claim file in it. To add a file to the snapshot, the
// writer first writes it there, then checks that the claim still exists, and then renames the file
// into place. A successor removes the claim, and then the other files, before it reads anything. So
// an old writer's rename either comes before the successor's recovery or finds no file, however
// long that writer was frozen.
//
// An old writer can still do two things, and both are harmless because its successor does the same.
// It can move the chunks of a checkpoint that is already in place, and it can remove files that
// will never be needed again.
class StreamFolder {
 public:
  struct Resumption {
    bool done = false;
    // The latest checkpoint's bytes.
    std::optional<std::string> checkpoint;
  };

  StreamFolder(Files& files, Layout layout, int64_t stream, std::string owner);
  StreamFolder(const StreamFolder&) = delete;
  StreamFolder& operator=(const StreamFolder&) = delete;
  ~StreamFolder();

  // Call this once. It fences off earlier writers, and completes or undoes the last one's commit.
  absl::StatusOr<Resumption> TakeOver();

  // For ChunkWriter.
  std::string staging_prefix() const { return own_folder_ + "/chunk_"; }

  // `checkpoint` is the run's state after the last element of `chunks`, which is not empty.
  absl::Status Commit(const std::vector<StagedChunk>& chunks, std::string_view checkpoint);

  absl::Status MarkDone();

  // Keeps the checkpoints: the failure may be that the stream is passing to another worker.
  void MarkFailed(const absl::Status& failure);

  // ABORTED if this writer has been fenced off.
  absl::Status CheckClaim() const;

  const Tally& committed() const { return committed_; }

 private:
  absl::Status FenceOthers();
  absl::Status CheckOwner() const;
  absl::Status ResolveUncommitted(int64_t end);
  absl::Status Retally();
  absl::Status MoveToChunks(const std::string& name, int64_t index);
  absl::Status PublishFenced(const std::string& path, std::string_view bytes);
  absl::Status RemoveOldCheckpoints();
  absl::Status CleanUp();

  Files& files_;
  const Layout layout_;
  const int64_t stream_;
  const std::string owner_;
  const std::string token_;
  const std::string own_folder_;
  Tally committed_;
  // The last is in force.
  std::vector<std::string> checkpoints_;
};

}  // namespace feedline::snapshot
