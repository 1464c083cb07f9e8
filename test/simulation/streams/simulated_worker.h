#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "feedline/wire/tensor.pb.h"
#include "services/worker/streams/first_come_stream_server.h"
#include "simulation/streams/simulated_loop.h"

namespace feedline::simulation {

// Stands in for a pipeline. It makes the numbers from `first` to before `last`, each as an element
// or, now and then, as an error whose message is the number.
class NumberSource final : public ElementSource, public std::enable_shared_from_this<NumberSource> {
 public:
  NumberSource(World& world, const Clock& clock, const std::shared_ptr<MemoryBudget>& budget,
               int64_t first, int64_t last)
      : ElementSource(std::make_shared<TaskMeter>(first, clock, std::make_shared<WorkTotals>()),
                      /*max_bytes=*/1 + world.Below(2) * world.Below(200'000)),
        world_(world),
        account_(std::make_shared<MemoryBudget::Account>(budget)),
        next_(first),
        last_(last) {}

  void Demand() override { MakeNextSoon(); }
  void Hasten() override { MakeNextSoon(); }

 private:
  void OnRoom() override { MakeNextSoon(); }

  void MakeNextSoon() {
    if (queue().level().full || std::exchange(making_, true)) return;
    world_.After(absl::Microseconds(world_.Below(slowest_us_)), [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->MakeNext();
    });
  }

  void MakeNext() {
    if (!queue().end().ok()) return;
    if (next_ == last_) {
      queue().Close(absl::OutOfRangeError(""));
      return;
    }
    making_ = false;
    Item item{world_.OneIn(50)
                  ? absl::StatusOr<EncodedElement>(absl::DataLossError(absl::StrCat(next_)))
                  : Encode(next_)};
    ++next_;
    const size_t bytes = item.element.ok() ? item.element->memory_bytes() : 1;
    if (queue().Push(std::move(item), bytes)) MakeNextSoon();
  }

  EncodedElement Encode(int64_t number) {
    const auto text = std::make_shared<std::string>(absl::StrCat(number));
    text->resize(text->size() + world_.Below(most_padding_), ' ');
    const auto size = static_cast<int64_t>(text->size());
    return {BareElement{{.components = {{wire::DT_UINT8, {size}, {*text}}}, .owner = text},
                        ElementFormat::kUncompressed,
                        number,
                        text->size()},
            account_->Overdraw(0)};
  }

  World& world_;
  const int slowest_us_ = world_.OneIn(2) ? 100 : 30'000;
  const int most_padding_ = world_.OneIn(4) ? 20'000 : 10;
  const std::shared_ptr<MemoryBudget::Account> account_;
  int64_t next_;
  const int64_t last_;
  bool making_ = false;
};

// One run of a worker process with one first-come task. All that serves its streams is real.
class SimulatedWorker {
 public:
  SimulatedWorker(World& world, const SimulatedLoop& loop, int64_t first, int64_t last)
      : first(first),
        last(last),
        worker_{.uid = first,
                .clock = &loop,
                .pool = std::make_shared<BlockingPool>(BlockingPool::Options()),
                .budget = std::make_shared<MemoryBudget>(world.OneIn(4) ? 50'000 : 1 << 30)},
        source_(std::make_shared<NumberSource>(world, loop, worker_.budget, first, last)),
        server_(std::make_shared<FirstComeStreamServer>(
            TaskContext{loop.loop(), worker_.budget, source_}, [this] { completed = true; })) {
    // Only large frames and shared memory need the pool, whose threads no seed could repeat.
    worker_.pool->Stop(absl::ZeroDuration());
  }

  void Accept(std::unique_ptr<ConnectionToReader> connection) {
    const auto place = unopened_.insert(
        unopened_.end(), std::make_shared<ReaderStream>(worker_, std::move(connection)));
    std::shared_ptr(*place)->Listen([this, place](absl::StatusOr<wire::StreamRequest> request) {
      const std::shared_ptr<ReaderStream> stream = std::move(*place);
      unopened_.erase(place);
      if (!request.ok()) return;
      // Readers draw their ids from the system, and the server visits them in the order of their
      // ids.
      wire::StreamRequest::Open& open = *request->mutable_open();
      open.set_reader_id(reader_ids_.emplace(open.reader_id(), reader_ids_.size()).first->second);
      server_->Accept(stream, *std::move(request));
    });
  }

  void Stop() {
    source_->queue().Abort(absl::CancelledError());
    server_->Cancel(absl::CancelledError());
  }

  size_t bytes_held() const { return worker_.budget->used(); }

  const int64_t first;
  const int64_t last;
  // It has told the dispatcher that all its elements were delivered.
  bool completed = false;

 private:
  const ReaderStream::Worker worker_;
  const std::shared_ptr<NumberSource> source_;
  const std::shared_ptr<FirstComeStreamServer> server_;
  std::map<uint64_t, uint64_t> reader_ids_;
  // A stream that its own read kept would leak, since a run may end before that read does.
  std::list<std::shared_ptr<ReaderStream>> unopened_;
};

}  // namespace feedline::simulation
