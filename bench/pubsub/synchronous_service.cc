// On gRPC's synchronous API, where each subscriber holds a thread.

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "pubsub/pubsub.grpc.pb.h"
#include "roles.h"

namespace pubsub_bench {
namespace {

class SynchronousService final : public example::PubSub::Service {
 public:
  grpc::Status Publish(grpc::ServerContext* /*context*/, const example::Event* event,
                       example::Receipt* receipt) override {
    const auto shared = std::make_shared<const example::Event>(*event);
    const size_t bytes = shared->ByteSizeLong();
    std::scoped_lock lock(mutex_);
    if (!topics_.contains(event->topic())) return grpc::Status::OK;
    for (Backlog* backlog : topics_[event->topic()]) {
      receipt->set_subscribers(receipt->subscribers() + 1);
      std::scoped_lock backlog_lock(backlog->mutex);
      if (backlog->overflowed) continue;
      backlog->events.push_back(shared);
      backlog->bytes += bytes;
      backlog->overflowed = backlog->bytes >= kMaxBacklogBytes;
      backlog->changed.notify_one();
    }
    return grpc::Status::OK;
  }

  grpc::Status Subscribe(grpc::ServerContext* context, const example::Topic* topic,
                         grpc::ServerWriter<example::Event>* writer) override {
    Backlog backlog;
    {
      std::scoped_lock lock(mutex_);
      topics_[topic->name()].insert(&backlog);
    }
    writer->SendInitialMetadata();
    const grpc::Status end = Deliver(*context, backlog, *writer);
    std::scoped_lock lock(mutex_);
    topics_[topic->name()].erase(&backlog);
    if (topics_[topic->name()].empty()) topics_.erase(topic->name());
    return end;
  }

 private:
  struct Backlog {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::shared_ptr<const example::Event>> events;
    size_t bytes = 0;
    bool overflowed = false;
  };

  static grpc::Status Deliver(const grpc::ServerContext& context, Backlog& backlog,
                              grpc::ServerWriter<example::Event>& writer) {
    while (!context.IsCancelled()) {
      std::unique_lock lock(backlog.mutex);
      if (backlog.events.empty()) {
        if (backlog.overflowed) return FellBehind();
        // This API gives no word of cancellation, so the thread has to look.
        backlog.changed.wait_for(lock, std::chrono::seconds(10));
        continue;
      }
      const auto event = std::move(backlog.events.front());
      backlog.events.pop_front();
      backlog.bytes -= event->GetCachedSize();
      grpc::WriteOptions options;
      if (!backlog.events.empty()) options.set_buffer_hint();
      lock.unlock();
      if (!writer.Write(*event, options)) break;
    }
    return grpc::Status::CANCELLED;
  }

  std::mutex mutex_;
  std::map<std::string, std::set<Backlog*>> topics_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewSynchronousService() {
  return std::make_unique<SynchronousService>();
}

}  // namespace pubsub_bench
