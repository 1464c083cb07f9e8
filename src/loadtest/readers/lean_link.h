#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "feedline/event_loop.h"
#include "loadtest/calls/http2_channel.h"

namespace feedline {

// One lean reader's calls to one task. It decodes no element, and tries again after any error.
// Created, used and destroyed on one loop, but not destroyed within any link's callback.
class LeanLink {
 public:
  struct Setup {
    EventLoop& loop;
    std::shared_ptr<Http2Channel> channel;
    int64_t task_id = 0;
    std::string worker;
    // These may call Ask.
    std::function<void(const LeanLink&, int64_t elements, int64_t bytes)> on_elements;
    std::function<void(const absl::Status&)> on_error;
    std::function<void()> on_task_ended;
    // Called when the link has given up the elements that it was asked for. It may now be done.
    std::function<void()> on_released;
  };

  // Keeps one GetElement in flight at the most, as a TensorFlow trainer does.
  static std::unique_ptr<LeanLink> NewUnary(Setup setup);
  // Gives the worker a credit of what it is asked for, and acknowledges each frame.
  static std::unique_ptr<LeanLink> NewStream(Setup setup);

  LeanLink(const LeanLink&) = delete;
  LeanLink& operator=(const LeanLink&) = delete;
  virtual ~LeanLink() { setup_.channel->Cancel(call_); }

  // Asks for up to `more` further elements, and returns how many.
  int64_t Ask(int64_t more);

  // Stops the link from asking for more. It is done once no element can be lost. If the task is no
  // longer `listed`, its worker may be gone, so the link waits only a few seconds for it.
  void Retire(bool listed);

  int64_t task_id() const { return setup_.task_id; }
  const std::string& worker() const { return setup_.worker; }
  int64_t asked() const { return asked_; }
  absl::Time asked_since() const { return asked_ > 0 ? asked_since_ : absl::InfiniteFuture(); }
  bool retired() const { return retired_; }
  bool done() const { return retired_ && !in_flight_; }

 protected:
  explicit LeanLink(Setup setup);

  // How many more it can ask for now.
  virtual int64_t Room() const = 0;
  // The request with which to begin a call.
  virtual std::string FirstRequest() = 0;
  // These two are for a call in flight.
  virtual void OnAskedMore() {}
  virtual void OnRetired() {}
  virtual void OnCallEnded() = 0;

  void Deliver(int64_t elements);
  void Release();
  void EndTask();
  void TryAgain(const absl::Status& error);

  const Setup& setup() const { return setup_; }
  CountedCall& call() { return call_; }

 private:
  void Send();

  const Setup setup_;
  CountedCall call_;
  int64_t asked_ = 0;
  absl::Time asked_since_;
  bool in_flight_ = false;
  bool pausing_ = false;
  bool retired_ = false;
  bool unlisted_ = false;
  absl::Duration pause_;
  EventLoop::Timer timer_;
};

}  // namespace feedline
