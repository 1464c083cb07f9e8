#include "loadtest/readers/lean_link.h"

#include <algorithm>
#include <utility>

#include "client/runtime/process.h"
#include "feedline/client.h"
#include "feedline/rpc_client.h"
#include "transfer/encoding/frame.h"
#include "transfer/methods.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

// Short, since a pause counts as the service's latency.
constexpr absl::Duration kFirstRetryPause = absl::Milliseconds(1);
constexpr absl::Duration kLongestRetryPause = absl::Milliseconds(20);
constexpr absl::Duration kUnlistedPatience = absl::Seconds(5);
// A reply that says no more than that the task has ended takes less.
constexpr size_t kKeptBytes = 16;

class LeanUnaryLink final : public LeanLink {
 public:
  explicit LeanUnaryLink(Setup given) : LeanLink(std::move(given)) {
    call().path = methods::kGetElement.path;
    call().kept_bytes = kKeptBytes;
    wire::GetElementRequest request;
    request.set_task_id(task_id());
    request_ = request.SerializeAsString();
  }

 private:
  int64_t Room() const override { return 1 - asked(); }
  std::string FirstRequest() override { return request_; }

  void OnCallEnded() override {
    if (!call().status.ok()) {
      TryAgain(call().status);
    } else if (wire::GetElementResponse response; call().response_bytes <= kKeptBytes &&
                                                  response.ParseFromString(call().response_start) &&
                                                  response.end_of_sequence()) {
      EndTask();
    } else {
      Deliver(1);
    }
  }

  std::string request_;
};

class LeanStreamLink final : public LeanLink {
 public:
  explicit LeanStreamLink(Setup given) : LeanLink(std::move(given)) {
    call().path = methods::kReadTask.path;
    call().kept_bytes = SIZE_MAX;
    call().on_response = [this] { OnFrame(); };
  }

 private:
  // A reader's whole buffer, in bytes, which also bounds the elements.
  static int64_t FullCredit() {
    static const int64_t credit = ReadOptions().buffer_bytes;
    return credit;
  }

  int64_t Room() const override { return giving_back_ ? 0 : FullCredit() - asked(); }

  std::string FirstRequest() override {
    wire::StreamRequest request = Report();
    wire::StreamRequest::Open& open = *request.mutable_open();
    open.set_version(kStreamVersion);
    open.set_task_id(task_id());
    open.set_reader_id(reader_id_);
    open.set_received(received_);
    open.set_transport(kStreamTransport);
    return request.SerializeAsString();
  }

  wire::StreamRequest Report() {
    wire::StreamRequest request;
    request.set_acknowledged(acknowledged_ = received_);
    request.set_window_bytes(FullCredit());
    request.set_window_elements(asked());
    request.set_gives_back(giving_back_);
    return request;
  }

  void SendReport() { setup().channel->Write(call(), Report().SerializeAsString()); }
  void OnAskedMore() override { SendReport(); }
  void OnRetired() override { GiveBack(); }

  // The worker deals to others whatever is on its way here, and ends the stream.
  void GiveBack() {
    if (std::exchange(giving_back_, true)) return;
    Release();
    SendReport();
  }

  void OnFrame() {
    if (giving_back_) return;
    wire::StreamResponse frame;
    const auto elements = frame.ParseFromString(absl::Cord(std::move(call().response_start)))
                              ? UnpackFrame(frame, frame.payload(), /*private_memory=*/false)
                              : absl::DataLossError("A frame does not parse.");
    if (!elements.ok()) {
      setup().on_error(elements.status());
      GiveBack();
      return;
    }
    received_ += std::ssize(*elements);
    int64_t sound = 0;
    for (const ReceivedElement& element : *elements)
      element.error.ok() ? static_cast<void>(++sound) : setup().on_error(element.error);
    if (sound > 0) Deliver(sound);
    if (frame.recall()) GiveBack();
    if (acknowledged_ < received_) SendReport();
  }

  void OnCallEnded() override {
    const absl::Status status = call().status;
    // After a broken connection it resumes, so that no element is counted twice.
    if (giving_back_ || !IsRetryable(status)) {
      reader_id_ = RandomId();
      received_ = acknowledged_ = 0;
    }
    if (std::exchange(giving_back_, false)) {
      Release();
    } else if (status.ok()) {
      EndTask();
    } else {
      TryAgain(absl::IsUnimplemented(status)
                   ? absl::UnimplementedError(
                         "It has no streams, and may be TensorFlow's. Choose --transport=raw.")
                   : status);
    }
  }

  uint64_t reader_id_ = RandomId();
  int64_t received_ = 0;
  int64_t acknowledged_ = 0;
  bool giving_back_ = false;
};

}  // namespace

std::unique_ptr<LeanLink> LeanLink::NewUnary(Setup setup) {
  return std::make_unique<LeanUnaryLink>(std::move(setup));
}

std::unique_ptr<LeanLink> LeanLink::NewStream(Setup setup) {
  return std::make_unique<LeanStreamLink>(std::move(setup));
}

LeanLink::LeanLink(Setup setup) : setup_(std::move(setup)) {
  call_.on_done = [this] {
    in_flight_ = false;
    OnCallEnded();
  };
}

int64_t LeanLink::Ask(int64_t more) {
  more = retired_ ? 0 : std::min(more, Room());
  if (more <= 0) return 0;
  if (asked_ == 0) asked_since_ = setup_.loop.Now();
  asked_ += more;
  if (!pausing_) in_flight_ ? OnAskedMore() : Send();
  return more;
}

void LeanLink::Retire(bool listed) {
  if (!std::exchange(retired_, true)) {
    timer_ = {};
    in_flight_ ? OnRetired() : Release();
  }
  if (listed || !in_flight_ || std::exchange(unlisted_, true)) return;
  timer_ = setup_.loop.StartTimer(kUnlistedPatience, [this] {
    setup_.channel->Cancel(call_);
    in_flight_ = false;
    Release();
  });
}

void LeanLink::Send() {
  pausing_ = false;
  in_flight_ = true;
  call_.request = FirstRequest();
  setup_.channel->Send(call_);
}

void LeanLink::Deliver(int64_t elements) {
  asked_ = std::max<int64_t>(asked_ - elements, 0);
  pause_ = absl::ZeroDuration();
  setup_.on_elements(*this, elements, static_cast<int64_t>(call_.response_bytes));
  if (done()) Release();
}

void LeanLink::Release() {
  asked_ = 0;
  setup_.on_released();
}

void LeanLink::EndTask() {
  retired_ = true;
  setup_.on_task_ended();
  Release();
}

void LeanLink::TryAgain(const absl::Status& error) {
  // The task of an epoch that is over may be gone, which is no fault.
  if (retired_) {
    Release();
    return;
  }
  setup_.on_error(error);
  pausing_ = true;
  pause_ = std::clamp(2 * pause_, kFirstRetryPause, kLongestRetryPause);
  timer_ = setup_.loop.StartTimer(pause_, [this] { Send(); });
}

}  // namespace feedline
