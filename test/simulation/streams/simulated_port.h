#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "services/worker/streams/reader_stream.h"
#include "simulation/streams/simulated_loop.h"

namespace feedline::simulation {

// Where one run of a worker takes connections, and waits for their first requests.
class SimulatedPort {
 public:
  using OnOpened = std::function<void(const std::shared_ptr<ReaderStream>&, wire::StreamRequest)>;

  static constexpr size_t kAmpleMemory = size_t{1} << 30U;

  SimulatedPort(World& world, const SimulatedLoop& loop, int64_t uid, OnOpened on_opened)
      : worker_{.uid = uid,
                .clock = &loop,
                .pool = std::make_shared<BlockingPool>(BlockingPool::Options()),
                .budget = std::make_shared<MemoryBudget>(world.OneIn(4) ? 50'000 : kAmpleMemory)},
        on_opened_(std::move(on_opened)) {
    // Only large frames and shared memory need the pool, whose threads no seed could repeat.
    worker_.pool->Stop(absl::ZeroDuration());
  }

  const std::shared_ptr<MemoryBudget>& budget() const { return worker_.budget; }

  void Accept(std::unique_ptr<ConnectionToReader> connection) {
    const auto place = unopened_.insert(
        unopened_.end(), std::make_shared<ReaderStream>(worker_, std::move(connection)));
    std::shared_ptr(*place)->Listen([this, place](absl::StatusOr<wire::StreamRequest> request) {
      const std::shared_ptr<ReaderStream> stream = std::move(*place);
      unopened_.erase(place);
      if (!request.ok()) return;
      // Readers draw their ids from the system, and servers visit them in the order of their ids.
      wire::StreamRequest::Open& open = *request->mutable_open();
      open.set_reader_id(reader_ids_.emplace(open.reader_id(), reader_ids_.size()).first->second);
      on_opened_(stream, *std::move(request));
    });
  }

 private:
  const ReaderStream::Worker worker_;
  const OnOpened on_opened_;
  std::map<uint64_t, uint64_t> reader_ids_;
  // A stream that its own read kept would leak, since a run may end before that read does.
  std::list<std::shared_ptr<ReaderStream>> unopened_;
};

}  // namespace feedline::simulation
