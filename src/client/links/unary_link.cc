#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "client/links/link.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

// One for the trainer to take while the next is on its way. More would be lost on closing.
constexpr int64_t kUnaryElementsAhead = 2;
// How long the end of an epoch waits for a reply, which may hold the task's last element.
constexpr absl::Duration kLastReplyPatience = absl::Seconds(30);
constexpr absl::Duration kUnlistedReplyPatience = absl::Seconds(1);

class UnaryLink final : public Link {
 public:
  UnaryLink(const ReaderContext& context, TaskRoute task, Owner owner)
      : context_(context),
        task_(std::move(task)),
        owner_(std::move(owner)),
        scope_(context.runtime),
        queue_(
            std::make_shared<Inbox::LinkQueue>(scope_.Bind([this](bool /*urgent*/) { Ask(); }))) {
    Ask();
  }

  void SetListed(bool listed) override {
    task_.SetListed(listed, context_.runtime);
    listed_ = listed;
    Ask();
  }

  bool reached() const override { return received_ > 0 || task_.connected(); }

  void Finish(const Scope::Hold& hold) override {
    ended_ = true;
    if (!asking_) return;
    finishing_ = hold;
    timer_ =
        context_.loop().StartTimer(listed_ ? kLastReplyPatience : kUnlistedReplyPatience, [this] {
          ABSL_LOG(WARNING) << "The epoch ends without a last reply from the worker at "
                            << task_.address;
          finishing_.reset();
        });
  }

  void Leave(const Scope::Hold& /*hold*/) override { ended_ = true; }

 private:
  void Ask() {
    const int64_t waiting = received_ - context_.inbox.Report(*queue_);
    if (asking_ || pausing_ || ended_ || !listed_ || waiting >= kUnaryElementsAhead) return;
    asking_ = true;
    wire::GetElementRequest request;
    request.set_task_id(task_.task_id);
    request.set_trainer_id(context_.options.trainer_id);
    scope_.Send(task_.channel, methods::kGetElement, request, {},
                [this](absl::StatusOr<wire::GetElementResponse> response) {
                  asking_ = false;
                  OnReply(std::move(response));
                  if (std::exchange(finishing_, nullptr) != nullptr) timer_ = {};
                  Ask();
                });
  }

  void OnReply(absl::StatusOr<wire::GetElementResponse> response) {
    if (IsRetryable(response.status()) || (response.ok() && response->skip_task())) {
      if (!response.ok() && context_.watcher.on_retry) context_.watcher.on_retry(response.status());
      if (!response.ok() && backoff_.at_longest())
        context_.runtime.LogRetry(absl::StrCat("The worker at ", task_.address), response.status());
      pausing_ = true;
      timer_ = context_.loop().StartTimer(backoff_.Next(), [this] {
        pausing_ = false;
        Ask();
      });
    } else if (response.ok() && response->end_of_sequence()) {
      ended_ = true;
      owner_.on_ended(absl::OkStatus());
    } else {
      backoff_.Reset();
      ++received_;
      if (response.ok() && context_.watcher.on_arrival)
        context_.watcher.on_arrival(task_.address, 1);
      context_.inbox.Push(queue_, response.ok() ? ReceivedElement::Of(*std::move(response))
                                                : ReceivedElement{.error = response.status()});
    }
  }

  const ReaderContext& context_;
  TaskRoute task_;
  const Owner owner_;
  Scope scope_;
  const std::shared_ptr<Inbox::LinkQueue> queue_;
  int64_t received_ = 0;
  bool listed_ = true;
  bool asking_ = false;
  bool pausing_ = false;
  bool ended_ = false;
  Backoff backoff_;
  EventLoop::Timer timer_;
  Scope::Hold finishing_;
};

}  // namespace

std::unique_ptr<Link> MakeUnaryLink(const ReaderContext& context, TaskRoute task,
                                    Link::Owner owner) {
  return std::make_unique<UnaryLink>(context, std::move(task), std::move(owner));
}

}  // namespace feedline
