#include "loadtest/reader_fleet.h"

#include <deque>
#include <utility>

#include "client/runtime/process.h"
#include "feedline/client.h"
#include "feedline/event_loop.h"
#include "loadtest/http2_channel.h"
#include "transfer/encoding/frame.h"
#include "transfer/methods.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

constexpr absl::Duration kRetryPause = absl::Milliseconds(20);
// A reply that says no more than that the task has ended takes less.
constexpr size_t kKeptBytes = 16;

struct RawReader {
  Http2Channel* channel = nullptr;
  uint64_t* elements = nullptr;
  int64_t task_id = 0;
  CountedCall call;
  absl::Time sent_at;
  EventLoop::Timer retry;
  bool started = false;
};

bool IsEndOfSequence(const CountedCall& call) {
  wire::GetElementResponse response;
  return call.response_bytes <= kKeptBytes && response.ParseFromString(call.response_start) &&
         response.end_of_sequence();
}

wire::StreamRequest Acknowledging(int64_t elements) {
  static const int64_t credit = ReadOptions().buffer_bytes;
  wire::StreamRequest request;
  request.set_acknowledged(elements);
  request.set_window_bytes(credit);
  request.set_window_elements(credit);
  return request;
}

wire::StreamRequest Opening(int64_t task_id) {
  wire::StreamRequest request = Acknowledging(0);
  wire::StreamRequest::Open& open = *request.mutable_open();
  open.set_version(kStreamVersion);
  open.set_task_id(task_id);
  open.set_reader_id(RandomId());
  open.set_transport(kStreamTransport);
  return request;
}

}  // namespace

class ReaderFleet::Driver {
 public:
  Driver(Thread& thread, bool streams)
      : loop_(thread.loop), tally_(thread.tally), counts_(thread.counts), streams_(streams) {}
  ~Driver() {
    loop_.RunAndWait([this] {
      channels_.clear();
      readers_.clear();
    });
    loop_.Stop();
  }

  void AddConnection(const ReadTarget& target, size_t readers) {
    loop_.Post([this, target, readers] {
      Http2Channel& channel = channels_.emplace_back(loop_, target.server);
      for (size_t i = 0; i < readers; ++i) {
        RawReader& reader =
            readers_.emplace_back(&channel, &counts_.emplace_back(), target.task_id);
        reader.call.on_done = [this, &reader] { OnDone(reader); };
        streams_ ? PrepareStream(reader) : PrepareGetElement(reader);
        Send(reader);
      }
    });
  }

 private:
  static void PrepareGetElement(RawReader& reader) {
    wire::GetElementRequest request;
    request.set_task_id(reader.task_id);
    reader.call.path = methods::kGetElement.path;
    reader.call.request = request.SerializeAsString();
    reader.call.kept_bytes = kKeptBytes;
  }

  void PrepareStream(RawReader& reader) {
    reader.call.path = methods::kReadTask;
    reader.call.kept_bytes = SIZE_MAX;
    reader.call.on_response = [this, &reader] { return OnFrame(reader); };
  }

  void Send(RawReader& reader) {
    if (streams_) reader.call.request = Opening(reader.task_id).SerializeAsString();
    reader.sent_at = loop_.Now();
    reader.channel->Send(reader.call);
  }

  void OnDone(RawReader& reader) {
    const absl::Status& status = reader.call.status;
    if (IsRetryable(status)) {
      ++tally_.retries;
      tally_.last_retried = status;
      reader.retry = loop_.StartTimer(kRetryPause, [this, &reader] { Send(reader); });
    } else if (status.ok() && !streams_ && !IsEndOfSequence(reader.call)) {
      Count(reader, 1);
      Send(reader);
    } else {
      NoteStarted(reader);
      ++tally_.readers_ended;
      tally_.fatal.Update(streams_ && absl::IsUnimplemented(status)
                              ? absl::UnimplementedError("It has no streams, and may be "
                                                         "TensorFlow's. Choose --transport=raw.")
                              : status);
    }
  }

  std::string OnFrame(RawReader& reader) {
    wire::StreamResponse frame;
    const auto elements = frame.ParseFromString(absl::Cord(std::move(reader.call.response_start)))
                              ? UnpackFrame(frame, frame.payload(), /*private_memory=*/false)
                              : absl::DataLossError("A frame does not parse.");
    tally_.fatal.Update(elements.status());
    if (!elements.ok() || elements->empty()) return "";
    for (const ReceivedElement& received : *elements) tally_.fatal.Update(received.error);
    Count(reader, elements->size());
    return Acknowledging(frame.first_index() + std::ssize(*elements)).SerializeAsString();
  }

  // Only the first of the elements that come together was waited for.
  void Count(RawReader& reader, size_t elements) {
    NoteStarted(reader);
    tally_.elements += elements;
    *reader.elements += elements;
    tally_.wire_bytes += reader.call.response_bytes;
    const absl::Time now = loop_.Now();
    for (size_t i = 0; i < elements; ++i)
      tally_.latency.Add(now - std::exchange(reader.sent_at, now));
  }

  void NoteStarted(RawReader& reader) {
    if (!std::exchange(reader.started, true)) ++tally_.readers_started;
  }

  EventLoop& loop_;
  ReadTally& tally_;
  std::deque<uint64_t>& counts_;
  const bool streams_;
  std::deque<Http2Channel> channels_;
  std::deque<RawReader> readers_;
};

ReaderFleet::ReaderFleet(const std::vector<ReadTarget>& targets, size_t readers, size_t connections,
                         size_t threads, bool streams)
    : Fleet(threads) {
  for (size_t i = 0; i < threads; ++i)
    drivers_.push_back(std::make_unique<Driver>(thread(i), streams));
  for (size_t i = 0; i < connections; ++i) {
    const size_t share = readers / connections + (i < readers % connections ? 1 : 0);
    drivers_[i % threads]->AddConnection(targets[i % targets.size()], share);
  }
}

ReaderFleet::~ReaderFleet() = default;

}  // namespace feedline
