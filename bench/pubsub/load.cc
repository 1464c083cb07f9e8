// One publisher and many subscribers, on gRPC's own client.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <iostream>
#include <latch>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "pubsub/pubsub.grpc.pb.h"
#include "roles.h"

namespace pubsub_bench {
namespace {

constexpr int kMostConnections = 100;

// What the publisher waits for.
class Progress {
 public:
  explicit Progress(int subscribers) : ended_(subscribers) {}

  // The next wait is for this many arrivals.
  void Expect(int64_t arrivals) { missing_ += arrivals; }

  void Arrive() {
    if (--missing_ == 0) missing_.notify_one();
  }

  void Fail() {
    failed_ = true;
    missing_ = 0;
    missing_.notify_one();
  }

  // Returns false if a subscriber has failed.
  bool Await() {
    for (int64_t seen = missing_; seen > 0 && !failed_; seen = missing_) missing_.wait(seen);
    return !failed_;
  }

  std::latch& ended() { return ended_; }

 private:
  std::atomic<int64_t> missing_ = 0;
  std::atomic<bool> failed_ = false;
  std::latch ended_;
};

// Each event's body begins with its number.
class CheckingReader final : public grpc::ClientReadReactor<example::Event> {
 public:
  CheckingReader(example::PubSub::Stub& stub, const example::Topic& topic, Progress& progress)
      : progress_(progress) {
    stub.async()->Subscribe(&context_, &topic, this);
    StartRead(&event_);
    StartCall();
  }

  void Cancel() { context_.TryCancel(); }

  void OnReadInitialMetadataDone(bool /*ok*/) override { progress_.Arrive(); }

  void OnReadDone(bool ok) override {
    if (!ok) return;
    if (std::memcmp(event_.body().data(), &next_, sizeof next_) != 0) progress_.Fail();
    ++next_;
    StartRead(&event_);
    progress_.Arrive();
  }

  void OnDone(const grpc::Status& /*status*/) override {
    progress_.Fail();
    progress_.ended().count_down();
  }

 private:
  Progress& progress_;
  grpc::ClientContext context_;
  example::Event event_;
  int64_t next_ = 0;
};

std::unique_ptr<example::PubSub::Stub> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  // Otherwise all channels would share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return example::PubSub::NewStub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
}

class Publisher {
 public:
  Publisher(const Load& load, Progress& progress)
      : load_(load), progress_(progress), stub_(Connect(load.address)) {
    event_.mutable_body()->resize(std::max<size_t>(load.event_bytes, sizeof published_));
  }

  int64_t published() const { return published_; }

  // Publishes whole bursts until `duration` has passed.
  absl::Status PublishFor(absl::Duration duration) {
    for (const absl::Time end = absl::Now() + duration; absl::Now() < end;) {
      progress_.Expect(int64_t{load_.burst} * load_.subscribers);
      for (int i = 0; i < load_.burst; ++i, ++published_) {
        std::memcpy(event_.mutable_body()->data(), &published_, sizeof published_);
        grpc::ClientContext context;
        example::Receipt receipt;
        const grpc::Status status = stub_->Publish(&context, event_, &receipt);
        if (receipt.subscribers() != load_.subscribers)
          return absl::DataLossError(absl::StrCat("An event went to ", receipt.subscribers(),
                                                  " subscribers. ", status.error_message()));
      }
      if (!progress_.Await()) return absl::DataLossError("A subscriber missed an event.");
    }
    return absl::OkStatus();
  }

 private:
  const Load& load_;
  Progress& progress_;
  const std::unique_ptr<example::PubSub::Stub> stub_;
  example::Event event_;
  int64_t published_ = 0;
};

}  // namespace

absl::Status RunLoad(const Load& load) {
  std::vector<std::unique_ptr<example::PubSub::Stub>> stubs(
      std::min(load.subscribers, kMostConnections));
  for (auto& stub : stubs) stub = Connect(load.address);

  const example::Topic topic;
  Progress progress(load.subscribers);
  std::deque<CheckingReader> readers;
  const absl::Cleanup leave = [&] {
    for (CheckingReader& reader : readers) reader.Cancel();
    progress.ended().wait();
  };
  // One on each connection at a time, since a server refuses a long queue of calls to accept.
  bool subscribed = true;
  for (int i = 0; i < load.subscribers; ++i) {
    progress.Expect(1);
    readers.emplace_back(*stubs[i % stubs.size()], topic, progress);
    if ((i + 1) % stubs.size() == 0 || i + 1 == load.subscribers) subscribed = progress.Await();
  }
  if (!subscribed) return absl::UnavailableError("A subscription failed.");

  Publisher publisher(load, progress);
  if (absl::Status warm = publisher.PublishFor(absl::Seconds(1)); !warm.ok()) return warm;
  std::cout << "warm\n" << std::flush;

  const int64_t before = publisher.published();
  const absl::Time began = absl::Now();
  if (absl::Status ran = publisher.PublishFor(load.duration); !ran.ok()) return ran;
  std::cout << (publisher.published() - before) * load.subscribers << ' '
            << absl::ToDoubleSeconds(absl::Now() - began) << '\n'
            << std::flush;
  return absl::OkStatus();
}

}  // namespace pubsub_bench
