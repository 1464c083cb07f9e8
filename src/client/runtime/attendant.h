#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "feedline/event_loop.h"
#include "feedline/rpc_client.h"

namespace feedline {

// Keeps an Attend call open at the dispatcher. That call shows that this trainer is still running,
// and keeps its temporary datasets registered. Thread-safe. Close `rpc` and stop the loop before
// destroying it.
class Attendant {
 public:
  Attendant(std::shared_ptr<EventLoop> loop, RpcClient& rpc, Channel dispatcher, uint64_t trainer)
      : loop_(std::move(loop)), rpc_(rpc), dispatcher_(std::move(dispatcher)), trainer_(trainer) {}

  // Opens the call, unless one is open. If the dispatcher refuses it, as TensorFlow's does, it is
  // not tried again.
  void Start();

  // As Client::Hold.
  std::shared_ptr<const void> Hold(const std::string& dataset_id);

 private:
  void Call();

  const std::shared_ptr<EventLoop> loop_;
  RpcClient& rpc_;
  const Channel dispatcher_;
  const uint64_t trainer_;
  // These belong to the loop.
  std::map<std::string, int64_t> holds_;
  std::stop_source call_;
  bool calling_ = false;
};

}  // namespace feedline
