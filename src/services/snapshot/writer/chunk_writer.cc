#include "services/snapshot/writer/chunk_writer.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "feedline/wire/tensor.pb.h"
#include "reactor/loop/thread_name.h"
#include "reactor/macros.h"
#include "transfer/encoding/varint.h"

namespace feedline::snapshot {

ChunkWriter::ChunkWriter(Files& files, Options options)
    : files_(files), options_(std::move(options)) {
  for (int i = 0; i < options_.helpers; ++i) helpers_.emplace_back([this] { Help(); });
}

ChunkWriter::~ChunkWriter() {
  MutexLock lock(mutex_);
  closing_ = true;
  status_.Update(absl::CancelledError());
  work_arrived_.notify_all();
}

absl::Status ChunkWriter::Add(const Element& element) {
  if (bytes_in_chunk_ == 0)
    chunks_.push_back({{absl::StrCat(options_.prefix, chunks_begun_++)}, Envelope(options_.codec)});
  for (const Component& component : element.components) FL_RETURN_IF_ERROR(AddRecord(component));
  ++chunks_.back().staged.elements;
  if (bytes_in_chunk_ >= options_.max_chunk_bytes) Submit(/*ends_chunk=*/true);
  MutexLock lock(mutex_);
  return status_;
}

// The record is a serialized wire::Tensor, whose content comes straight from the tensor's memory.
absl::Status ChunkWriter::AddRecord(const Component& component) {
  constexpr uint32_t kContentTag = (uint32_t{wire::Tensor::kTensorContentFieldNumber} << 3U) | 2U;
  std::string lengths;
  size_t content_bytes = 0;
  for (const std::string_view piece : component.data) {
    if (component.dtype == wire::DT_STRING) AppendVarint(lengths, piece.size());
    content_bytes += piece.size();
  }
  content_bytes += lengths.size();
  wire::Tensor tensor;
  tensor.set_dtype(static_cast<wire::DataType>(component.dtype));
  for (const int64_t size : component.shape)
    tensor.mutable_tensor_shape()->add_dim()->set_size(size);
  std::string header = tensor.SerializeAsString();
  AppendVarint(header, kContentTag);
  AppendVarint(header, content_bytes);
  if (header.size() + content_bytes > INT32_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("The pipeline produced a tensor of ", content_bytes,
                     " bytes, but a snapshot's are below 2 GiB. Use a smaller batch."));
  }
  absl::InlinedVector<std::string_view, 3> pieces = {header, lengths};
  pieces.insert(pieces.end(), component.data.begin(), component.data.end());
  FrameRecord(pieces, [this](std::string_view bytes) { Copy(bytes); });
  return absl::OkStatus();
}

void ChunkWriter::Copy(std::string_view bytes) {
  bytes_in_chunk_ += std::ssize(bytes);
  while (!bytes.empty()) {
    if (filling_.size() == kBlockBytes) Submit(/*ends_chunk=*/false);
    if (filling_.empty()) filling_.reserve(kBlockBytes);
    const std::string_view part = bytes.substr(0, kBlockBytes - filling_.size());
    filling_ += part;
    bytes.remove_prefix(part.size());
  }
}

void ChunkWriter::Submit(bool ends_chunk) {
  constexpr int kBlocksForEachHelper = 8;
  if (ends_chunk) bytes_in_chunk_ = 0;
  MutexLock lock(mutex_);
  Block block{&chunks_.back(), std::exchange(filling_, {}), ends_chunk, submitted_++};
  if (helpers_.empty()) {
    lock.unlock();
    Write(std::move(block));
    return;
  }
  queue_.push_back(std::move(block));
  work_arrived_.notify_one();
  while (submitted_ - appended_ >= kBlocksForEachHelper * options_.helpers)
    work_advanced_.wait(lock);
}

void ChunkWriter::Help() {
  NameThisThread("fl-chunks");
  for (MutexLock lock(mutex_);; lock.lock()) {
    while (!closing_ && queue_.empty()) work_arrived_.wait(lock);
    if (closing_) return;
    Block block = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    Write(std::move(block));
  }
}

// Whoever packs the block whose turn it is also appends those that are packed meanwhile. So the
// others go on compressing while the disk keeps that one waiting.
void ChunkWriter::Write(Block block) {
  block.packed = PackBlock(options_.codec, std::move(block.raw));
  MutexLock lock(mutex_);
  const int64_t turn = block.turn;
  packed_.emplace(turn, std::move(block));
  while (const auto next = packed_.extract(appended_)) {
    if (status_.ok()) {
      lock.unlock();
      const absl::Status outcome = Append(next.mapped());
      lock.lock();
      status_.Update(outcome);
    }
    ++appended_;
    work_advanced_.notify_one();
  }
}

absl::Status ChunkWriter::Append(const Block& block) {
  Chunk& chunk = *block.chunk;
  const auto append = [&chunk](std::string_view bytes) {
    chunk.staged.bytes += std::ssize(bytes);
    return bytes.empty() ? absl::OkStatus() : chunk.file->Append(bytes);
  };
  if (chunk.file == nullptr) {
    FL_ASSIGN_OR_RETURN(chunk.file, files_.Create(chunk.staged.path));
    FL_RETURN_IF_ERROR(append(chunk.envelope.Header()));
  }
  chunk.envelope.Count(block.packed);
  FL_RETURN_IF_ERROR(append(block.packed.bytes));
  if (!block.ends_chunk) return absl::OkStatus();
  FL_RETURN_IF_ERROR(append(chunk.envelope.Trailer()));
  return std::exchange(chunk.file, nullptr)->Close(Durability::kSynced);
}

absl::StatusOr<std::vector<StagedChunk>> ChunkWriter::Flush() {
  if (bytes_in_chunk_ > 0) Submit(/*ends_chunk=*/true);
  MutexLock lock(mutex_);
  while (appended_ != submitted_) work_advanced_.wait(lock);
  FL_RETURN_IF_ERROR(status_);
  std::vector<StagedChunk> staged;
  for (Chunk& chunk : std::exchange(chunks_, {})) {
    if (chunk.staged.bytes > 0) staged.push_back(std::move(chunk.staged));
  }
  return staged;
}

}  // namespace feedline::snapshot
