#include "engine/tensorflow/units/stages/feed.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "engine/tensorflow/units/stages/checksum.h"
#include "engine/tensorflow/units/stages/original_error.h"
#include "reactor/macros.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

class TallyIterator final : public UnaryIterator {
 public:
  TallyIterator(const StagePlace& place, std::shared_ptr<Tally> tally)
      : UnaryIterator(place), tally_(std::move(tally)) {}

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* element,
                               bool* ended) override {
    FL_RETURN_IF_ERROR(Pull(context, element, ended));
    if (!*ended) ++*tally_;
    return absl::OkStatus();
  }

  const std::shared_ptr<Tally> tally_;
};

}  // namespace

class Feed::Iterator final : public StageIterator {
 public:
  Iterator(const StagePlace& place, std::shared_ptr<Feed> feed)
      : StageIterator(place), feed_(std::move(feed)) {}

  ~Iterator() override {
    if (idle_node_ != nullptr) node_ = std::move(idle_node_);
    if (!attached_) return;
    for (IteratorPointer& body : feed_->bodies_) body.reset();
    feed_->Detach();
  }

  absl::Status Initialize(tf::data::IteratorContext* context) override {
    feed_->Attach(context);
    attached_ = true;
    // With no body there is nothing below to tune, and to time each record would cost as much as
    // to make it. The time then counts as the next stage's.
    if (std::ranges::all_of(feed_->inputs_, &Input::bare)) idle_node_ = std::move(node_);
    return absl::OkStatus();
  }

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* record,
                               bool* ended) override {
    feed_->iterator_ = this;
    feed_->context_ = context;
    absl::Status status = ended_ ? absl::OkStatus() : feed_->NextRecord(record, &ended_);
    *ended = ended_;
    return status;
  }

  const std::shared_ptr<Feed> feed_;
  // The autotuner's node for this iterator, while that does not report to it.
  std::shared_ptr<tf::data::model::Node> idle_node_;
  bool attached_ = false;
  bool ended_ = false;
};

Feed::Feed(const UnitTask& task, Settings settings, std::vector<Input> inputs,
           std::shared_ptr<PassClock> selector_clock)
    : settings_(settings),
      epoch_(task.epoch),
      supply_(task.supply),
      inputs_(std::move(inputs)),
      selector_clock_(std::move(selector_clock)),
      stream_(task.plan, settings.batch_size, *this, *supply_),
      bodies_(inputs_.size()) {}

Stage Feed::StageFor(std::shared_ptr<Feed> feed) {
  const Settings& settings = feed->settings_;
  const bool has_key = settings.takes_keys && !feed->inputs_[0].bare;
  return StageOf<Iterator>("Feed", {.drops_last = has_key, .appends_integer = settings.gives_keys},
                           std::move(feed));
}

void Feed::Attach(tf::data::IteratorContext* context) {
  if (attached_++ > 0) return;
  tf::data::IteratorContext::Params params(context);
  // The autotuner's model is a tree of the iterators that exist, and these have no lasting parent.
  params.model = nullptr;
  lasting_context_ = std::make_unique<tf::data::IteratorContext>(params);
  for (const Input& input : inputs_) input.cursor->Attach(params);
}

void Feed::Detach() {
  if (--attached_ > 0) return;
  for (const Input& input : inputs_) input.cursor->Detach();
  lasting_context_.reset();
}

absl::Status Feed::NextRecord(Tensors* record, bool* ended) {
  while (true) {
    RecordStream<Tensors>::Step step = stream_.Next();
    if (auto* named = std::get_if<NamedRecord<Tensors>>(&step)) {
      if (named->record.ok()) *record = *std::move(named->record);
      if (settings_.takes_keys && named->record.ok()) {
        if (in_group_ == 0) group_.key = record->back().unaligned_flat<int64_t>()(0);
        if (!settings_.gives_keys) record->pop_back();
      }
      Append(group_.label, named->name);
      if (++in_group_ >= settings_.group_size) CloseGroup(/*is_short=*/false);
      return std::move(named->record).status();
    }
    const auto* tail_break = std::get_if<TailBreak>(&step);
    if (tail_break != nullptr && !settings_.ends_at_breaks) continue;
    stop_ = tail_break == nullptr ? Stop::kEnd : tail_break->flush ? Stop::kFlush : Stop::kGiveBack;
    if (in_group_ > 0) CloseGroup(/*is_short=*/true);
    *ended = true;
    return absl::OkStatus();
  }
}

void Feed::CloseGroup(bool is_short) {
  group_.is_short = is_short;
  in_group_ = 0;
  if (settings_.group_size == 0) {
    supply_->Drop(group_.label);
  } else {
    labels_->Push(group_);
  }
  group_.label.clear();
}

absl::Status Feed::Open(const Unit& unit) {
  const Input& input = inputs_[unit.input];
  bodies_[unit.input].reset();
  input.cursor->Assign(unit);
  if (input.bare) return input.cursor->Seek(iterator_->input_dataset(unit.input));
  *input.tally = 0;
  input.body_clock->Begin(Mix(epoch_, unit.input, unit.lap, unit.begin));
  return iterator_->OpenInput(context_, unit.input, bodies_[unit.input]);
}

absl::StatusOr<std::optional<Feed::Made>> Feed::Next(int64_t input) {
  SourceCursor& cursor = *inputs_[input].cursor;
  Tensors record;
  bool ended = false;
  absl::Status status = inputs_[input].bare ? cursor.Next(&record, &ended)
                                            : bodies_[input]->GetNext(context_, &record, &ended);
  if (absl::Status failure = cursor.failure(); !failure.ok()) {
    if (IsPassing(failure)) return failure;
    supply_->Fail(failure);
    return absl::CancelledError("The epoch has failed.");
  }
  if (!status.ok()) return OriginalError(std::move(status));
  if (ended) return std::nullopt;
  const uint32_t checksum = inputs_[input].bare ? cursor.last_checksum() : ChecksumOf(record);
  return Made{std::move(record), checksum};
}

void Feed::Close(int64_t input, UnitSummary& summary) {
  bodies_[input].reset();
  summary.tally = *inputs_[input].tally;
  inputs_[input].cursor->Describe(summary);
}

void Feed::DrawInputs(int64_t block, std::span<int64_t> inputs) {
  selector_clock_->Begin(block);
  IteratorPointer selector;
  absl::Status status =
      iterator_->input_dataset(inputs_.size())
          .MakeIterator(lasting_context_.get(), nullptr, "Iterator::Selector", &selector);
  for (size_t i = 0; i < inputs.size() && status.ok(); ++i) {
    const absl::StatusOr<int64_t> drawn = DrawInput(*selector);
    status = drawn.status();
    inputs[i] = drawn.value_or(0);
  }
  if (!status.ok() && !supply_->stopping()) supply_->Fail(status);
}

absl::StatusOr<int64_t> Feed::DrawInput(tf::data::IteratorBase& selector) {
  Tensors choice;
  bool ended = false;
  FL_RETURN_IF_ERROR(selector.GetNext(lasting_context_.get(), &choice, &ended));
  if (choice.size() == 1 && choice[0].dtype() == tf::DT_INT64 && choice[0].NumElements() == 1) {
    const int64_t index = choice[0].unaligned_flat<int64_t>()(0);
    if (index >= 0 && std::cmp_less(index, inputs_.size())) return index;
  }
  return absl::InvalidArgumentError(absl::StrCat("The sampler chose none of its ", inputs_.size(),
                                                 " datasets. Check their weights."));
}

Stage TallyStage(std::shared_ptr<Tally> tally) {
  return StageOf<TallyIterator>("AssertCardinality", {}, std::move(tally));
}

}  // namespace feedline::tf_units
