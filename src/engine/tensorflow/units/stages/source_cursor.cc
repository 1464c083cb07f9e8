#include "engine/tensorflow/units/stages/source_cursor.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/tensorflow/units/stages/checksum.h"
#include "engine/tensorflow/units/stages/original_error.h"
#include "units/mix.h"
#include "units/retries.h"

namespace feedline::tf_units {
namespace {

class UnitIterator final : public StageIterator {
 public:
  UnitIterator(const StagePlace& place, std::shared_ptr<SourceCursor> cursor)
      : StageIterator(place), cursor_(std::move(cursor)) {}

  absl::Status Initialize(tf::data::IteratorContext* /*context*/) override {
    return cursor_->Seek(input_dataset(0));
  }

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* /*context*/, Tensors* element,
                               bool* ended) override {
    return cursor_->Next(element, ended);
  }

  const std::shared_ptr<SourceCursor> cursor_;
};

}  // namespace

void SourceCursor::Detach() {
  iterator_.reset();
  context_.reset();
  lap_ = -1;
}

void SourceCursor::Assign(const Unit& unit) {
  unit_lap_ = unit.lap;
  begin_ = unit.begin;
  end_ = unit.end;
  failed_ = false;
}

absl::Status SourceCursor::Seek(const tf::data::DatasetBase& source) {
  source_ = &source;
  const int64_t pass = layout_.pass_size > 0 ? begin_ / layout_.pass_size : 0;
  if (layout_.seeks || lap_ != unit_lap_ || position_ > begin_ || pass_ < pass) {
    iterator_.reset();
    lap_ = unit_lap_;
    pass_ = pass;
    position_ = layout_.seeks ? begin_ : pass * layout_.pass_size;
    exhausted_ = false;
    checksum_ = 0;
  }
  Tensors skipped;
  while (position_ < begin_ && !exhausted_) {
    if (supply_->stopping()) return absl::CancelledError("The task is stopping.");
    bool ended = false;
    const absl::Status status = Read(&skipped, &ended);
    if (failed_) return status;
  }
  checksum_before_ = ChecksumSoFar();
  return absl::OkStatus();
}

absl::Status SourceCursor::Next(Tensors* element, bool* ended) {
  *ended = position_ >= end_ || exhausted_ || failed_;
  if (*ended) return absl::OkStatus();
  const int64_t position = position_;
  absl::Status status = layout_.seeks ? Fetch(element, ended) : Read(element, ended);
  if (layout_.key_salt.has_value() && status.ok() && !*ended)
    element->emplace_back(static_cast<int64_t>(Mix(*layout_.key_salt, lap_, position)));
  return status;
}

void SourceCursor::Describe(UnitSummary& summary) const {
  summary.source_before = checksum_before_;
  summary.source_after = ChecksumSoFar();
  if (!exhausted_) return;
  const bool sized = layout_.pass_size > 0 && layout_.passes != kEndlessSize;
  summary.source_size = sized ? layout_.pass_size * layout_.passes : position_;
}

absl::Status SourceCursor::Fetch(Tensors* element, bool* ended) {
  *ended = exhausted_ =
      layout_.passes != kEndlessSize && position_ / layout_.pass_size >= layout_.passes;
  if (*ended) return absl::OkStatus();
  element->clear();
  last_checksum_ = static_cast<uint32_t>(Scramble(position_));
  return source_->Get(tf::data::AnyContext(context_.get()), position_++ % layout_.pass_size,
                      element);
}

absl::Status SourceCursor::Read(Tensors* element, bool* ended) {
  tf::data::IteratorContext* context = context_.get();
  while (!exhausted_) {
    if (iterator_ == nullptr) {
      exhausted_ = layout_.passes != kEndlessSize && pass_ >= layout_.passes;
      if (exhausted_) break;
      clock_->Begin(layout_.first_pass + static_cast<uint64_t>(lap_) * layout_.passes + pass_);
      pass_begin_ = position_;
      absl::Status made = source_->MakeIterator(context, nullptr, "Iterator::Source", &iterator_);
      if (!made.ok()) return Fail(std::move(made));
    }
    *ended = false;
    absl::Status status = OriginalError(iterator_->GetNext(context, element, ended));
    if (IsPassing(status)) return Fail(std::move(status));
    if (!status.ok() || !*ended) {
      *ended = false;
      const bool by_contents = status.ok() && !layout_.is_constant;
      last_checksum_ =
          by_contents ? ChecksumOf(*element) : static_cast<uint32_t>(Scramble(position_));
      checksum_ = static_cast<uint32_t>(Mix(checksum_, last_checksum_));
      if (++position_ - pass_begin_ == layout_.pass_size) {
        EndPass();
        checksum_ = 0;
      }
      return status;
    }
    if (layout_.pass_size > 0) {
      return Fail(absl::InternalError(absl::StrCat("The pipeline's source ended after ",
                                                   position_ - pass_begin_, " elements, not ",
                                                   layout_.pass_size, ".")));
    }
    EndPass();
    exhausted_ = layout_.passes == kEndlessSize && position_ == pass_begin_;
  }
  *ended = true;
  return absl::OkStatus();
}

absl::Status SourceCursor::Fail(absl::Status error) {
  iterator_.reset();
  lap_ = -1;
  failure_ = std::move(error);
  failed_ = true;
  return failure_;
}

void SourceCursor::EndPass() {
  iterator_.reset();
  ++pass_;
}

std::optional<uint32_t> SourceCursor::ChecksumSoFar() const {
  const bool begins_pass =
      layout_.pass_size > 0 ? position_ % layout_.pass_size == 0 : position_ == 0;
  if (layout_.is_constant || exhausted_ || begins_pass) return std::nullopt;
  return checksum_;
}

Stage UnitStage(std::shared_ptr<SourceCursor> cursor, bool keyed) {
  return StageOf<UnitIterator>("Unit", {.appends_integer = keyed}, std::move(cursor));
}

}  // namespace feedline::tf_units
