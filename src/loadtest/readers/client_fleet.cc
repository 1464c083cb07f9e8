#include "loadtest/readers/client_fleet.h"

#include <utility>
#include <vector>

#include "client/client.h"
#include "feedline/blocking_pool.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr size_t kCacheLineBytes = 64;
// For this long one reader may keep its thread from the others.
constexpr absl::Duration kTurnLength = absl::Microseconds(500);
// Closing a reader takes a second if its worker is frozen.
constexpr size_t kClosingThreads = 256;

int64_t Touch(const Tensors& element) {
  size_t bytes = 0;
  for (const Tensor& tensor : element) {
    for (const std::string_view chunk : tensor.data.Chunks()) {
      const volatile char* const first = chunk.data();
      for (size_t at = 0; at < chunk.size(); at += kCacheLineBytes) std::ignore = +first[at];
    }
    bytes += tensor.data.size();
  }
  return static_cast<int64_t>(bytes);
}

class ClientCrew final : public Crew {
 public:
  ClientCrew(EventLoop& loop, Meter& meter, std::shared_ptr<ClientRuntime> client,
             const JobPlan& job, BlockingPool& closers)
      : loop_(loop),
        meter_(meter),
        client_(std::move(client)),
        job_(job),
        closers_(closers),
        members_(meter.readers()) {
    for (size_t i = 0; i < members_.size(); ++i) BeginEpoch(i);
  }

  ~ClientCrew() override {
    gone_.request_stop();
    for (size_t i = 0; i < members_.size(); ++i) Close(i, [] {});
  }

  void Serve(size_t index) override {
    Member& member = members_[index];
    if (member.reader == nullptr || member.awaits_turn) return;
    absl::Time now = loop_.Now();
    const absl::Time end = now + kTurnLength;
    int64_t wanted = meter_.is_open_loop() ? meter_.Wanted(index, now) : INT64_MAX;
    Tensors element;
    for (; wanted > 0 && now < end; now = loop_.Now()) {
      const absl::StatusOr<Reader::Step> step = member.reader->Next(element, absl::ZeroDuration());
      if (!step.ok()) {
        meter_.OnError(step.status(), /*retryable=*/false, now);
        if (!member.reader->Failed()) continue;
        Close(index, [this, index, error = step.status()] {
          meter_.OnReaderEnded(index, error, loop_.Now());
        });
        return;
      }
      if (*step == Reader::Step::kNotYet) break;
      if (*step == Reader::Step::kEnd) {
        meter_.OnEpochEnded(member.epoch++, now);
        Close(index, [this, index] { BeginEpoch(index); });
        return;
      }
      meter_.OnTaken(index, 1, Touch(element), now);
      --wanted;
    }
    if (wanted == 0) return;
    member.awaits_turn = true;
    member.reader->WhenReady(OnLoop([this, index] {
      members_[index].awaits_turn = false;
      Serve(index);
    }));
  }

 private:
  struct Member {
    // Null between epochs.
    std::unique_ptr<Reader> reader;
    int64_t epoch = 0;
    bool awaits_turn = false;
  };

  // The result may be called from any thread, and does nothing once the crew has gone.
  template <typename Function>
  std::function<void()> OnLoop(Function function) {
    return [&loop = loop_, gone = gone_.get_token(), function = std::move(function)] {
      loop.Post([gone, function] {
        if (!gone.stop_requested()) function();
      });
    };
  }

  LinkWatcher Watcher(size_t index) {
    // The meter outlives the loop, and so these need not know whether the crew does.
    return {.on_arrival =
                [&loop = loop_, &meter = meter_, index](const std::string& worker, size_t count) {
                  loop.Post([&meter, index, worker, count, now = loop.Now()] {
                    meter.OnArrived(index, worker, static_cast<int64_t>(count), now);
                  });
                },
            .on_retry =
                [&loop = loop_, &meter = meter_](const absl::Status& error) {
                  loop.Post([&meter, error, now = loop.Now()] {
                    meter.OnError(error, /*retryable=*/true, now);
                  });
                }};
  }

  void BeginEpoch(size_t index) {
    Member& member = members_[index];
    if (!job_.has_epoch(member.epoch)) {
      meter_.OnReaderEnded(index, absl::OkStatus(), loop_.Now());
      return;
    }
    auto reader = NewReader(client_, job_.OptionsFor(member.epoch), Watcher(index));
    if (!reader.ok()) {
      meter_.OnReaderEnded(index, reader.status(), loop_.Now());
      return;
    }
    member.reader = *std::move(reader);
    Serve(index);
  }

  // Closing waits for the service, so it must not hold up the thread's other readers.
  void Close(size_t index, std::function<void()> then) {
    closers_.Run(
        [reader = std::move(members_[index].reader), then = OnLoop(std::move(then))]() mutable {
          reader.reset();
          then();
        });
  }

  EventLoop& loop_;
  Meter& meter_;
  const std::shared_ptr<ClientRuntime> client_;
  const JobPlan& job_;
  BlockingPool& closers_;
  std::vector<Member> members_;
  std::stop_source gone_;
};

class ClientFleet final : public Fleet {
 public:
  ClientFleet(const Load& load, JobPlan job, std::vector<std::shared_ptr<ClientRuntime>> clients)
      : Fleet(load, load.threads), job_(std::move(job)), clients_(std::move(clients)) {}

  ~ClientFleet() override { StopCrews(); }

 private:
  std::unique_ptr<Crew> NewCrew(size_t index, EventLoop& loop, Meter& meter) override {
    return std::make_unique<ClientCrew>(loop, meter, clients_[index], job_, closers_);
  }

  const JobPlan job_;
  const std::vector<std::shared_ptr<ClientRuntime>> clients_;
  BlockingPool closers_{{.name = "fl-closers", .max_threads = kClosingThreads}};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> NewClientFleet(const ClientConfig& config, const Load& load,
                                                      JobPlan job) {
  std::vector<std::shared_ptr<ClientRuntime>> clients(load.threads);
  for (std::shared_ptr<ClientRuntime>& client : clients) {
    FL_ASSIGN_OR_RETURN(
        client,
        ClientRuntime::Create(
            config, {.connections_per_worker = load.connections / (load.threads * load.workers)}));
  }
  return std::make_unique<ClientFleet>(load, std::move(job), std::move(clients));
}

}  // namespace feedline
