#include "engine/tensorflow/units/stages/tail_stages.h"

#include <functional>
#include <utility>

#include "engine/tensorflow/units/stages/original_error.h"
#include "engine/tensorflow/units/stages/shuffle_buffer.h"
#include "reactor/macros.h"
#include "units/mix.h"
#include "units/retries.h"

namespace feedline::tf_units {
namespace {

class WholeBatchesIterator final : public UnaryIterator {
 public:
  WholeBatchesIterator(const StagePlace& place, int64_t batch_size)
      : UnaryIterator(place), batch_size_(batch_size) {}

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* record,
                               bool* ended) override {
    absl::Status status = Pull(context, record, ended);
    ++pulls_;
    if (status.ok()) return status;
    for (bool at_end = false; pulls_ % batch_size_ != 0 && !at_end; ++pulls_) {
      at_end = Pull(context, record, &at_end).ok() && at_end;
    }
    return status;
  }

  const int64_t batch_size_;
  int64_t pulls_ = 0;
};

class SerialsIterator final : public UnaryIterator {
 public:
  SerialsIterator(const StagePlace& place, std::shared_ptr<LabelQueue> labels,
                  std::shared_ptr<Bucketed> bucketed)
      : UnaryIterator(place), labels_(std::move(labels)), bucketed_(std::move(bucketed)) {
    bucketed_->input_ended = false;
  }

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* record,
                               bool* ended) override {
    absl::Status status = Pull(context, record, ended);
    bucketed_->input_ended = status.ok() && *ended;
    if (bucketed_->input_ended) return status;
    const int64_t serial = bucketed_->next_serial++;
    bucketed_->records[serial] = labels_->Pop();
    if (status.ok()) record->emplace_back(serial);
    return status;
  }

  const std::shared_ptr<LabelQueue> labels_;
  const std::shared_ptr<Bucketed> bucketed_;
};

class BatcherIterator final : public StageIterator {
 public:
  BatcherIterator(const StagePlace& place, const BatcherSpec& spec)
      : StageIterator(place),
        spec_(spec),
        made_(spec.shuffle_size, spec.shuffle_seed, Scramble(spec.shuffle_seed)),
        in_lane_(spec.feed->supply().lane() != nullptr) {}

  ~BatcherIterator() override {
    batches_.reset();
    if (attached_) spec_.feed->Detach();
  }

  absl::Status Initialize(tf::data::IteratorContext* context) override {
    spec_.feed->Attach(context);
    attached_ = true;
    return OpenInput(context, 0, batches_);
  }

 private:
  struct Batch {
    Tensors tensors;
    Group group;
  };

  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* element,
                               bool* ended) override {
    *ended = false;
    while (batches_ != nullptr ? !made_.full() : made_.empty()) {
      if (batches_ != nullptr) {
        FL_RETURN_IF_ERROR(MakeBatch(context));
        continue;
      }
      *ended = failed_ || spec_.feed->stop() == Feed::Stop::kEnd;
      if (*ended) return absl::OkStatus();
      if (const absl::Status opened = OpenInput(context, 0, batches_); !opened.ok()) {
        failed_ = true;
        if (!spec_.feed->supply().stopping()) spec_.feed->supply().Fail(opened);
      }
    }
    Batch batch =
        in_lane_ ? made_.TakeLeast(std::bind_front(&BatcherIterator::RankOf, this)) : made_.Take();
    *element = std::move(batch.tensors);
    if (spec_.gives_keys) element->emplace_back(batch.group.key);
    spec_.labels->Push(std::move(batch.group));
    return absl::OkStatus();
  }

  // A lane that is begun again has the same batches in its shuffle buffer, but its generator is in
  // another state. So in a lane, each batch is delayed by a distance that depends only on its own
  // records.
  std::pair<int64_t, int64_t> RankOf(const Batch& batch) const {
    const Label& label = batch.group.label;
    if (label.empty()) return {};
    uint64_t records = 0;
    for (const RecordRun& run : label) records += run.count;
    const RecordRun& last = label.back();
    const uint64_t delay = Mix(spec_.shuffle_seed, last.first, last.checksum) %
                           (std::min<uint64_t>(spec_.shuffle_size, INT32_MAX) * records);
    return {last.unit, last.end() + delay};
  }

  // An error takes the place of an element.
  absl::Status MakeBatch(tf::data::IteratorContext* context) {
    Batch batch;
    bool ended = false;
    absl::Status status = batches_->GetNext(context, &batch.tensors, &ended);
    if (status.ok() && ended) {
      batches_.reset();
      SettleLeftovers();
      return status;
    }
    batch.group = spec_.bucketed == nullptr ? spec_.feed->labels()->Pop()
                                            : TakeFromBuckets(batch.tensors, status.ok());
    if (batch.group.is_short && spec_.feed->stop() != Feed::Stop::kFlush) {
      Append(leftovers_, batch.group.label);
      return absl::OkStatus();
    }
    if (status.ok()) {
      made_.Add(std::move(batch));
    } else {
      spec_.labels->Push(std::move(batch.group));
    }
    return status;
  }

  // An error is attributed to the last record. If it also used up other records, those appear to be
  // left over.
  Group TakeFromBuckets(Tensors& batch, bool made) const {
    Bucketed& bucketed = *spec_.bucketed;
    Group group{.is_short = bucketed.input_ended};
    const auto take = [&](int64_t serial) {
      const auto record = bucketed.records.extract(serial);
      if (record.empty()) return;
      if (group.label.empty()) group.key = record.mapped().key;
      Append(group.label, record.mapped().label);
    };
    if (!made) {
      take(bucketed.next_serial - 1);
      return group;
    }
    const auto serials = batch.back().unaligned_flat<int64_t>();
    for (int64_t i = 0; i < serials.size(); ++i) take(serials(i));
    batch.pop_back();
    return group;
  }

  void SettleLeftovers() {
    LabelQueue& fed = *spec_.feed->labels();
    for (Group group = fed.Pop(); !group.label.empty(); group = fed.Pop())
      Append(leftovers_, group.label);
    if (spec_.bucketed != nullptr) {
      for (const auto& [serial, record] : std::exchange(spec_.bucketed->records, {}))
        Append(leftovers_, record.label);
    }
    if (leftovers_.empty()) return;
    if (spec_.feed->stop() == Feed::Stop::kFlush) {
      spec_.feed->supply().Drop(leftovers_);
    } else {
      spec_.feed->supply().GiveBack(leftovers_, absl::OkStatus());
    }
    leftovers_.clear();
  }

  const BatcherSpec spec_;
  bool attached_ = false;
  bool failed_ = false;
  // Null from a break until the batches before it have all been given.
  IteratorPointer batches_;
  ShuffleBuffer<Batch> made_;
  const bool in_lane_;
  Label leftovers_;
};

class IgnoreErrorsIterator final : public UnaryIterator {
 public:
  IgnoreErrorsIterator(const StagePlace& place, std::shared_ptr<LabelQueue> before,
                       std::shared_ptr<LabelQueue> after, std::shared_ptr<UnitSupply> supply)
      : UnaryIterator(place),
        before_(std::move(before)),
        after_(std::move(after)),
        supply_(std::move(supply)) {}

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* element,
                               bool* ended) override {
    // In a lane these count as part of the next element, so that they have a place in the order.
    Label dropped;
    while (true) {
      absl::Status status = OriginalError(Pull(context, element, ended));
      if (status.ok() && *ended) break;
      Group group = before_->Pop();
      Append(dropped, group.label);
      if (status.ok() || IsPassing(status)) {
        group.label = std::move(dropped);
        if (after_ != nullptr) after_->Push(std::move(group));
        return status;
      }
      if (supply_->lane() == nullptr && !dropped.empty()) supply_->Drop(std::exchange(dropped, {}));
    }
    if (!dropped.empty()) supply_->Drop(dropped);
    return absl::OkStatus();
  }

  const std::shared_ptr<LabelQueue> before_;
  const std::shared_ptr<LabelQueue> after_;
  const std::shared_ptr<UnitSupply> supply_;
};

}  // namespace

Stage WholeBatchesStage(int64_t batch_size) {
  return StageOf<WholeBatchesIterator>("WholeBatches", {}, batch_size);
}

Stage SerialsStage(std::shared_ptr<LabelQueue> labels, std::shared_ptr<Bucketed> bucketed) {
  return StageOf<SerialsIterator>("Serials", {.appends_integer = true}, std::move(labels),
                                  std::move(bucketed));
}

Stage BatcherStage(BatcherSpec spec) {
  const Stage::Change change{.drops_last = spec.bucketed != nullptr,
                             .appends_integer = spec.gives_keys};
  return StageOf<BatcherIterator>("Batcher", change, std::move(spec));
}

Stage IgnoreErrorsStage(std::shared_ptr<LabelQueue> before, std::shared_ptr<LabelQueue> after,
                        std::shared_ptr<UnitSupply> supply) {
  return StageOf<IgnoreErrorsIterator>("IgnoreErrors", {}, std::move(before), std::move(after),
                                       std::move(supply));
}

}  // namespace feedline::tf_units
