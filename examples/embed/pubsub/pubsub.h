#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "feedline/bounded_queue.h"
#include "feedline/service.h"
#include "pubsub/pubsub.pb.h"

namespace example {

// Serves example.PubSub. Each subscriber has a queue of its own, so a slow one delays nobody else.
class PubSubService {
 public:
  static constexpr size_t kMaxBacklogBytes = size_t{1} << 20U;

  PubSubService();

  feedline::Service& service() { return service_; }

  // Ends each subscription with UNAVAILABLE after its backlog, and refuses new ones.
  void Drain();

 private:
  using Backlog = feedline::BoundedQueue<absl::Cord>;

  void Publish(const Event& event, feedline::Call<Receipt> call);
  void Subscribe(const Topic& topic, const feedline::StreamingCall<Event>& call);

  std::mutex mutex_;
  std::map<std::string, std::set<std::shared_ptr<Backlog>>> topics_;
  bool draining_ = false;
  // Last, since closing it runs callbacks that use the rest.
  feedline::Service service_;
};

}  // namespace example
