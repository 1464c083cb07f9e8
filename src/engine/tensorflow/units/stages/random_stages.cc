#include "engine/tensorflow/units/stages/random_stages.h"

#include <utility>

#include "engine/tensorflow/units/stages/shuffle_buffer.h"
#include "reactor/macros.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

class ShuffleIterator final : public UnaryIterator {
 public:
  ShuffleIterator(const StagePlace& place, const ShuffleSpec& spec)
      : UnaryIterator(place), buffer_(BufferFor(spec)) {}

 private:
  static ShuffleBuffer<Tensors> BufferFor(const ShuffleSpec& spec) {
    const auto seed = static_cast<uint64_t>(spec.seed);
    const auto seed2 = static_cast<uint64_t>(spec.seed2);
    if (!spec.turns.has_value()) return {spec.buffer_size, seed, seed2};
    SeededBits seeds(seed, seed2, 2 * (spec.turns->Next() * spec.uses + spec.use));
    const uint32_t first = seeds.Next();
    return {spec.buffer_size, first, seeds.Next()};
  }

  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* element,
                               bool* ended) override {
    while (!input_ended_ && !buffer_.full()) {
      Tensors next;
      bool at_end = false;
      FL_RETURN_IF_ERROR(Pull(context, &next, &at_end));
      input_ended_ = at_end;
      if (!at_end) buffer_.Add(std::move(next));
    }
    *ended = buffer_.empty();
    if (!*ended) *element = buffer_.Take();
    return absl::OkStatus();
  }

  ShuffleBuffer<Tensors> buffer_;
  bool input_ended_ = false;
};

using Edit = std::function<void(Tensors&)>;

class EditIterator final : public UnaryIterator {
 public:
  EditIterator(const StagePlace& place, const std::function<Edit(const StagePlace&)>& new_edit)
      : UnaryIterator(place), edit_(new_edit(place)) {}

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* element,
                               bool* ended) override {
    FL_RETURN_IF_ERROR(Pull(context, element, ended));
    if (!*ended) edit_(*element);
    return absl::OkStatus();
  }

  Edit edit_;
};

Stage EditStage(std::string name, Stage::Change change, const Edit& edit) {
  return StageOf<EditIterator>(std::move(name), change, [edit](const StagePlace&) { return edit; });
}

tf::Tensor KeyTensor(uint64_t key) { return tf::Tensor(static_cast<int64_t>(key)); }

int64_t FirstOf(const tf::Tensor& keys) { return keys.unaligned_flat<int64_t>()(0); }

constexpr Stage::Change kReplacesKey = {.drops_last = true, .appends_integer = true};

}  // namespace

Stage ShuffleStage(ShuffleSpec spec) {
  return StageOf<ShuffleIterator>("Shuffle", {}, std::move(spec));
}

Stage ReseedStage(Turns turns) {
  return StageOf<EditIterator>("Reseed", {}, [turns = std::move(turns)](const StagePlace&) -> Edit {
    return [turn = turns.Next()](Tensors& seeds) {
      if (turn == 0) return;
      for (tf::Tensor& seed : seeds) seed = KeyTensor(Mix(FirstOf(seed), turn));
    };
  });
}

Stage AddKeysStage(std::optional<Turns> turns) {
  const auto new_edit = [turns = std::move(turns)](const StagePlace& place) -> Edit {
    const uint64_t turn = turns.has_value() ? turns->Next() : place.earlier_iterators;
    return [base = Mix(place.key, turn), index = uint64_t{0}](Tensors& element) mutable {
      element.push_back(KeyTensor(Mix(base, index++)));
    };
  };
  return StageOf<EditIterator>("AddKeys", {.appends_integer = true}, new_edit);
}

Stage DropKeysStage() {
  return EditStage("DropKeys", {.drops_last = true}, [](Tensors& element) { element.pop_back(); });
}

Stage FirstKeyStage() {
  return EditStage("FirstKey", kReplacesKey,
                   [](Tensors& batch) { batch.back() = tf::Tensor(FirstOf(batch.back())); });
}

Stage SpreadKeysStage() {
  return EditStage("SpreadKeys", kReplacesKey, [](Tensors& batch) {
    const int64_t rows = batch.front().dims() == 0 ? 0 : batch.front().dim_size(0);
    tf::Tensor keys(tf::DT_INT64, {rows});
    for (int64_t row = 0; row < rows; ++row)
      keys.vec<int64_t>()(row) = static_cast<int64_t>(Mix(FirstOf(batch.back()), row));
    batch.back() = std::move(keys);
  });
}

}  // namespace feedline::tf_units
