#include "pubsub/pubsub.h"

#include <functional>
#include <utility>

namespace example {
namespace {

constexpr feedline::Method<Event, Receipt> kPublish{.path = "/example.PubSub/Publish",
                                                    .max_request_bytes = size_t{256} << 10U};
constexpr feedline::ServerStreamingMethod<Topic, Event> kSubscribe{
    .path = "/example.PubSub/Subscribe", .max_request_bytes = 1024};

absl::Status Stopping() { return absl::UnavailableError("The server is stopping."); }

}  // namespace

PubSubService::PubSubService() {
  service_.Handle(kPublish, std::bind_front(&PubSubService::Publish, this));
  service_.Handle(kSubscribe, std::bind_front(&PubSubService::Subscribe, this));
}

void PubSubService::Publish(const Event& event, feedline::Call<Receipt> call) {
  // All subscribers share these bytes.
  const absl::Cord bytes = event.SerializeAsCord();
  Receipt receipt;
  if (std::scoped_lock lock(mutex_); topics_.contains(event.topic())) {
    for (const auto& backlog : topics_[event.topic()]) {
      if (!backlog->Push(bytes, bytes.size()))
        backlog->Close(absl::ResourceExhaustedError("You fell 1 MiB behind. Subscribe again."));
      receipt.set_subscribers(receipt.subscribers() + 1);
    }
  }
  std::move(call).Finish(receipt);
}

void PubSubService::Subscribe(const Topic& topic, const feedline::StreamingCall<Event>& call) {
  const auto backlog = std::make_shared<Backlog>(kMaxBacklogBytes);
  {
    std::scoped_lock lock(mutex_);
    topics_[topic.name()].insert(backlog);
    if (draining_) backlog->Close(Stopping());
  }
  // However the stream ends: the subscriber may leave, vanish or fall behind.
  call.OnEnd([this, name = topic.name(), backlog](const absl::Status&) {
    std::scoped_lock lock(mutex_);
    topics_[name].erase(backlog);
    if (topics_[name].empty()) topics_.erase(name);
  });
  call.SendInitialMetadata();
  call.PipeFrom(backlog);
}

void PubSubService::Drain() {
  std::scoped_lock lock(mutex_);
  draining_ = true;
  for (const auto& [name, backlogs] : topics_) {
    for (const auto& backlog : backlogs) backlog->Close(Stopping());
  }
}

}  // namespace example
