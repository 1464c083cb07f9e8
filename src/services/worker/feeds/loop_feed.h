#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "services/worker/feeds/feed.h"
#include "services/worker/streams/feed_stream_server.h"

namespace feedline {

// The base of the feeds that keep elements of their own, which are the round-robin feed and the
// cache. Their input must never end. Their state belongs to the task's loop, where all three hooks
// run.
class LoopFeed : public Feed, public std::enable_shared_from_this<LoopFeed> {
 public:
  void Read(const wire::GetElementRequest& request, ElementCall call) final {
    const std::stop_token cancel = call.cancellation();
    Ask(request, ElementReply(cancel, [call = std::move(call), meter = context_.source->meter()](
                                          const ElementReply::Outcome& outcome) mutable {
          if (!outcome.ok()) {
            std::move(call).Fail(outcome.status());
          } else if (const std::optional<EncodedElement>& element = *outcome; element.has_value()) {
            SendElement(*element, std::move(call), *meter);
          } else {
            SendSkip(std::move(call));
          }
        }));
  }

  void Subscribe(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open) final {
    streams_->Accept(std::move(stream), std::move(open));
  }

  void Cancel(const absl::Status& reason) final {
    // First, so that the stream server asks nothing of a feed that has gone.
    streams_->Cancel(reason);
    context_.loop->Post([self = shared_from_this(), reason] {
      self->cancelled_ = reason;
      self->OnCancel(reason);
    });
  }

 protected:
  // `at_end` is the error that stands for the end of the input.
  LoopFeed(TaskContext context, bool in_rounds, absl::Status at_end)
      : context_(std::move(context)),
        at_end_(std::move(at_end)),
        streams_(std::make_shared<FeedStreamServer>(context_, std::bind_front(&LoopFeed::Ask, this),
                                                    in_rounds)) {}

  const TaskContext& context() const { return context_; }

  // Asks for one element, which comes to OnPulled in a later turn, in order.
  void Pull() {
    context_.source->Read(
        {}, [self = shared_from_this()](absl::StatusOr<ElementSource::Item> item) {
          if (absl::IsOutOfRange(item.status())) item = ElementSource::Item{self->at_end_};
          self->context_.loop->Post([self, item = std::move(item)]() mutable {
            if (self->cancelled_.ok())
              self->OnPulled(item.ok() ? *std::move(item) : ElementSource::Item{item.status()});
          });
        });
  }

  virtual void OnRead(const wire::GetElementRequest& request, ElementReply reply) = 0;
  virtual void OnPulled(ElementSource::Item item) = 0;
  // No hook runs after this one. It must drop the feed's timers, which may otherwise outlive it.
  virtual void OnCancel(const absl::Status& reason) = 0;

 private:
  void Ask(const wire::GetElementRequest& request, ElementReply reply) {
    context_.loop->Post([self = shared_from_this(), request, reply = std::move(reply)]() mutable {
      if (self->cancelled_.ok()) {
        self->OnRead(request, std::move(reply));
      } else {
        std::move(reply).Fail(self->cancelled_);
      }
    });
  }

  const TaskContext context_;
  const absl::Status at_end_;
  const std::shared_ptr<FeedStreamServer> streams_;
  absl::Status cancelled_;
};

}  // namespace feedline
