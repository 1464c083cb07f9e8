#include <atomic>
#include <utility>

#include "services/worker/feeds/feed.h"
#include "services/worker/streams/first_come_stream_server.h"

namespace feedline {
namespace {

// Until a reader streams from the task, a read that finds an element is answered on the thread it
// came on. From then on the stream server deals all elements, since it may have some back.
class FirstComeFeed final : public Feed, public std::enable_shared_from_this<FirstComeFeed> {
 public:
  FirstComeFeed(TaskContext context, Callback on_delivered)
      : context_(std::move(context)),
        streams_(std::make_shared<FirstComeStreamServer>(context_, std::move(on_delivered))) {}

  void Read(const wire::GetElementRequest& request, ElementCall call) override {
    if (streamed_) {
      streams_->Read(request.allow_skip(), std::move(call));
      return;
    }
    const std::stop_token cancel = call.cancellation();
    const auto waiter = context_.source->Read(
        cancel, [self = shared_from_this(), call = std::move(call)](const auto& item) mutable {
          self->Answer(std::move(call), item);
        });
    if (!waiter.has_value() || !request.allow_skip()) return;
    context_.loop->PostAfter(kSkipDelay,
                             [source = std::weak_ptr(context_.source), waiter = *waiter] {
                               if (const auto alive = source.lock())
                                 alive->queue().Withdraw(waiter, absl::DeadlineExceededError(""));
                             });
  }

  void Subscribe(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open) override {
    streamed_ = true;
    streams_->Accept(std::move(stream), std::move(open));
  }

  bool awaits_acknowledgement() const override { return streamed_ && !streams_->closed(); }

  void Cancel(const absl::Status& reason) override { streams_->Cancel(reason); }

 private:
  void Answer(ElementCall call, const absl::StatusOr<ElementSource::Item>& item) const {
    if (item.ok() && item->element.ok()) {
      context_.meter().CountServed(1);
      SendElement(*item->element, std::move(call), context_.meter());
    } else if (absl::IsDeadlineExceeded(item.status())) {
      SendSkip(std::move(call));
    } else if (absl::IsOutOfRange(item.status())) {
      // Only the stream server knows whether every element has been delivered.
      streams_->Read(/*allow_skip=*/false, std::move(call));
    } else {
      std::move(call).Fail(item.ok() ? item->element.status() : item.status());
    }
  }

  const TaskContext context_;
  const std::shared_ptr<FirstComeStreamServer> streams_;
  std::atomic<bool> streamed_ = false;
};

}  // namespace

std::shared_ptr<Feed> MakeFirstComeFeed(TaskContext context, Callback on_delivered) {
  return std::make_shared<FirstComeFeed>(std::move(context), std::move(on_delivered));
}

}  // namespace feedline
