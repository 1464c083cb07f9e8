#include <atomic>
#include <functional>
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

  // Call it once, first.
  void TakeReceipts() {
    receipts_ = std::make_shared<UnaryReceipts>(
        context_, [this, weak = weak_from_this()](std::vector<ElementSource::Item> lost) {
          const auto alive = weak.lock();
          if (alive == nullptr) return;
          if (!lost.empty()) streamed_ = true;
          streams_->Resend(std::move(lost));
        });
    streams_->HeedReceipts(receipts_);
  }

  void Read(const wire::GetElementRequest& request, ElementCall call) override {
    if (receipts_ == nullptr) {
      Serve(request.allow_skip(), std::move(call), {});
    } else {
      receipts_->Admit(std::move(call), std::bind_front(&FirstComeFeed::Serve, shared_from_this(),
                                                        request.allow_skip()));
    }
  }

  void Subscribe(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open) override {
    streamed_ = true;
    streams_->Accept(std::move(stream), std::move(open));
  }

  bool awaits_acknowledgement() const override {
    return (streamed_ && !streams_->closed()) || (receipts_ != nullptr && receipts_->in_doubt());
  }

  void Cancel(const absl::Status& reason) override {
    streams_->Cancel(reason);
    if (receipts_ != nullptr) receipts_->Clear();
  }

 private:
  void Serve(bool allow_skip, ElementCall call, UnaryReceipts::Share share) {
    if (streamed_) {
      streams_->Read(allow_skip, std::move(call), std::move(share));
      return;
    }
    const std::stop_token cancel = call.cancellation();
    share.SetTaking(true);
    const auto waiter =
        context_.source->Read(cancel, [self = shared_from_this(), call = std::move(call),
                                       share = std::move(share)](const auto& item) mutable {
          self->Answer(std::move(call), std::move(share), item);
        });
    if (!waiter.has_value() || !allow_skip) return;
    context_.loop->PostAfter(kSkipDelay,
                             [source = std::weak_ptr(context_.source), waiter = *waiter] {
                               if (const auto alive = source.lock())
                                 alive->queue().Withdraw(waiter, absl::DeadlineExceededError(""));
                             });
  }

  void Answer(ElementCall call, UnaryReceipts::Share share,
              const absl::StatusOr<ElementSource::Item>& item) const {
    if (item.ok()) {
      std::move(share).Send(*item, std::move(call), context_.meter());
      return;
    }
    share.SetTaking(false);
    if (absl::IsDeadlineExceeded(item.status())) {
      SendSkip(std::move(call));
    } else if (absl::IsOutOfRange(item.status())) {
      // Only the stream server knows whether every element has been delivered.
      streams_->Read(/*allow_skip=*/false, std::move(call), std::move(share));
    } else {
      std::move(call).Fail(item.status());
    }
  }

  const TaskContext context_;
  const std::shared_ptr<FirstComeStreamServer> streams_;
  // Null unless the task has units. Constant after TakeReceipts.
  std::shared_ptr<UnaryReceipts> receipts_;
  std::atomic<bool> streamed_ = false;
};

}  // namespace

std::shared_ptr<Feed> MakeFirstComeFeed(TaskContext context, Callback on_delivered) {
  const bool has_units = context.reporter != nullptr;
  auto feed = std::make_shared<FirstComeFeed>(std::move(context), std::move(on_delivered));
  if (has_units) feed->TakeReceipts();
  return feed;
}

}  // namespace feedline
