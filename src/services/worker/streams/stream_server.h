#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "feedline/wire/stream.pb.h"
#include "services/worker/streams/reader_stream.h"
#include "services/worker/streams/subscription.h"
#include "services/worker/streams/task_context.h"

namespace feedline {

// Keeps track of the readers that stream from one task, and handles their requests. A subclass
// decides which elements each gets. Public methods are thread-safe. The state and the hooks belong
// to the task's loop. Create it with std::make_shared.
class StreamServer : public std::enable_shared_from_this<StreamServer> {
 public:
  // How long a reader that is cut off, or does not answer a recall, is sure to keep its elements.
  static constexpr absl::Duration kResumePatience = absl::Seconds(10);

  virtual ~StreamServer() = default;

  // Takes a connection whose first request was `open`.
  void Accept(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open);

  // Ends every stream, now and later, with `reason`.
  void Cancel(const absl::Status& reason);

  // Whether the server has ended its streams. Call it only on the task's loop.
  bool closed() const { return closed_; }

 protected:
  using ReaderId = uint64_t;

  struct Reader {
    ReaderId id = 0;
    std::string trainer_id;
    std::shared_ptr<Subscription> subscription;
    // Runs while it is cut off, or has been recalled.
    EventLoop::Timer patience;
  };

  explicit StreamServer(TaskContext context) : context_(std::move(context)) {}

  const TaskContext& context() const { return context_; }
  std::map<ReaderId, Reader>& readers() { return readers_; }

  // Ends the reader's connection with `status`, and keeps what it holds for its return.
  void Disconnect(Reader& reader, const absl::Status& status);
  // Ends the reader's connection with `status`, and forgets the reader.
  void Dismiss(Reader& reader, const absl::Status& status);
  // Dismisses a silent reader. If it returns having used any of the elements that it held, it gets
  // an error.
  void Forfeit(Reader& reader);
  // Ends every stream, now and later, with `status`. No hook but OnClosed runs after this.
  void Close(const absl::Status& status);
  // Calls OnOverdue after kResumePatience, unless the reader reconnects or goes.
  void StartPatience(Reader& reader);

  // Whether an acknowledgement means that the element's records are delivered.
  virtual bool deals_labels() const { return false; }

  // Called after a reader's request has been applied. `released` is how many elements it
  // acknowledged.
  virtual void OnRequest(Reader& reader, const wire::StreamRequest& request, size_t released) = 0;
  // The reader is about to be forgotten.
  virtual void OnLeaving(Reader& reader) = 0;
  virtual void OnOverdue(Reader& reader) = 0;
  virtual void OnReconnected(Reader& /*reader*/) {}
  // Runs after the hooks above, once for each event.
  virtual void AfterEvent() {}
  // It must drop its timers, which may otherwise outlive the loop.
  virtual void OnClosed(const absl::Status& status) = 0;

 private:
  absl::Status Admit(const std::shared_ptr<ReaderStream>& stream,
                     const wire::StreamRequest& request);
  absl::Status CheckForfeit(const wire::StreamRequest& request);
  void Hear(Reader& reader, const absl::StatusOr<wire::StreamRequest>& request);
  void Listen(const Reader& reader);

  const TaskContext context_;
  std::map<ReaderId, Reader> readers_;
  // For each reader that has been forfeited, how many elements it had acknowledged.
  std::map<ReaderId, int64_t> forfeits_;
  bool closed_ = false;
  absl::Status ending_;
};

}  // namespace feedline
