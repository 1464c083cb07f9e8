#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "engine/files.h"
#include "feedline/element.h"
#include "feedline/mutex.h"
#include "services/snapshot/format/record_format.h"

namespace feedline::snapshot {

// A file of elements that is whole and synced, but not committed.
struct StagedChunk {
  std::string path;
  int64_t elements = 0;
  int64_t bytes = 0;
};

// Writes elements to files in order. The caller copies each once, into blocks, which helpers
// compress side by side and write in turn. Used by one thread, which it may block.
class ChunkWriter {
 public:
  struct Options {
    // Each file's path is this and a number.
    std::string prefix;
    Codec codec = Codec::kNone;
    // A file ends with the element that takes it to this size, before compression.
    int64_t max_chunk_bytes = INT64_MAX;
    // With none, the caller does it all.
    int helpers = 0;
  };

  ChunkWriter(Files& files, Options options);
  ~ChunkWriter();

  // An error may be an earlier element's, and is final.
  absl::Status Add(const Element& element);

  // Ends the open file, and returns those written since the last call.
  absl::StatusOr<std::vector<StagedChunk>> Flush();

 private:
  struct Chunk {
    StagedChunk staged;
    Envelope envelope;
    std::unique_ptr<WritableFile> file;
  };
  struct Block {
    Chunk* chunk = nullptr;
    std::string raw;
    bool ends_chunk = false;
    int64_t turn = 0;
    PackedBlock packed;
  };

  absl::Status AddRecord(const Component& component);
  void Copy(std::string_view bytes);
  void Submit(bool ends_chunk);
  void Help();
  void Write(Block block);
  absl::Status Append(const Block& block);

  Files& files_;
  const Options options_;
  // The last is open if it has bytes. A deque, since blocks point into it.
  std::deque<Chunk> chunks_;
  int64_t chunks_begun_ = 0;
  int64_t bytes_in_chunk_ = 0;
  std::string filling_;

  Mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_advanced_;
  std::deque<Block> queue_ ABSL_GUARDED_BY(mutex_);
  // By turn.
  std::map<int64_t, Block> packed_ ABSL_GUARDED_BY(mutex_);
  int64_t submitted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t appended_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> helpers_;
};

}  // namespace feedline::snapshot
