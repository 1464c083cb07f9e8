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
        task_(Unshared(std::move(task), context.runtime)),
        owner_(std::move(owner)),
        scope_(context.runtime),
        queue_(
            std::make_shared<Inbox::LinkQueue>(scope_.Bind([this](bool /*urgent*/) { Ask(); }))) {
    Ask();
  }

  void SetListed(bool listed) override {
    task_.SetListed(listed, context_.runtime);
    listed_ = listed;
    // A reply that is on its way may still tell of the task's end.
    if (watching_ && !asking_ && !task_.connected()) Vanish();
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
    if (watching_ && !task_.connected()) {
      Vanish();
      return;
    }
    asking_ = true;
    if (task_.unguarded && !watching_) {
      Knock();
      return;
    }
    wire::GetElementRequest request;
    request.set_task_id(task_.task_id);
    request.set_trainer_id(context_.options.trainer_id);
    scope_.Send(task_.channel, methods::kGetElement, request, {},
                [this](absl::StatusOr<wire::GetElementResponse> response) {
                  OnReply(std::move(response));
                  AskAgain();
                });
  }

  // The first read starts the pipeline, so the connection must be known to be open before that.
  void Knock() {
    scope_.Send(task_.channel, methods::kGetWorkerTasks, {}, {},
                [this](const absl::StatusOr<wire::GetWorkerTasksResponse>& response) {
                  watching_ = !IsRetryable(response.status());
                  if (!watching_) Pause(response.status());
                  AskAgain();
                });
  }

  void AskAgain() {
    asking_ = false;
    if (std::exchange(finishing_, nullptr) != nullptr) timer_ = {};
    Ask();
  }

  void Pause(const absl::Status& failure) {
    if (!failure.ok() && context_.watcher.on_retry) context_.watcher.on_retry(failure);
    if (!failure.ok() && backoff_.at_longest())
      context_.runtime.LogRetry(absl::StrCat("The worker at ", task_.address), failure);
    pausing_ = true;
    timer_ = context_.loop().StartTimer(backoff_.Next(), [this] {
      pausing_ = false;
      Ask();
    });
  }

  void Vanish() {
    if (!std::exchange(ended_, true)) context_.inbox.Finish(VanishedError(task_));
  }

  void OnReply(absl::StatusOr<wire::GetElementResponse> response) {
    if (IsRetryable(response.status()) && watching_ && received_ > 0) {
      // The task was running, so the reply that failed may have held an element.
      ended_ = true;
      context_.inbox.Finish(VanishedError(task_));
    } else if (IsRetryable(response.status()) || (response.ok() && response->skip_task())) {
      Pause(response.status());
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
  // The task is unguarded, and its worker has answered on this connection.
  bool watching_ = false;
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
