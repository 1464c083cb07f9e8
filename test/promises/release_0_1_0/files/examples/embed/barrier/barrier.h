#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "barrier/barrier.pb.h"
#include "feedline/event_loop.h"
#include "feedline/service.h"

namespace example {

// Serves example.Barrier. A waiting caller holds no thread, and the state needs no lock, since it
// belongs to one loop.
class BarrierService {
 public:
  // How long the first caller waits for the rest.
  static constexpr absl::Duration kPatience = absl::Minutes(1);
  static constexpr int kMaxParties = 1000;
  static constexpr size_t kMaxGroups = 1000;

  // `loop` must outlive it.
  explicit BarrierService(feedline::EventLoop& loop);
  ~BarrierService();

  feedline::Service& service() { return service_; }

  // On the loop.
  size_t waiting() const;

 private:
  using Key = std::pair<std::string, int>;
  struct Group {
    std::vector<feedline::Call<WaitResponse>> calls;
    feedline::EventLoop::Timer give_up;
  };

  void Arrive(const Key& key, feedline::Call<WaitResponse> call);
  void GiveUp(const Key& key);

  feedline::EventLoop& loop_;
  feedline::Service service_;
  std::map<Key, Group> groups_;
};

}  // namespace example
