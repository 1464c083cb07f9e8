#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "client/link.h"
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
  UnaryLink(const Reading& reading, TaskRoute task, Owner owner)
      : reading_(reading),
        task_(std::move(task)),
        owner_(std::move(owner)),
        scope_(reading.runtime),
        lane_(std::make_shared<Inbox::Lane>(scope_.Bind([this](bool /*urgent*/) { Ask(); }))) {
    Ask();
  }

  void SetListed(bool listed) override {
    task_.SetListed(listed, reading_.runtime);
    listed_ = listed;
    Ask();
  }

  bool reached() const override { return received_ > 0 || task_.connected(); }

  void Finish(const Scope::Hold& hold) override {
    ended_ = true;
    if (!asking_) return;
    finishing_ = hold;
    timer_ =
        reading_.loop().StartTimer(listed_ ? kLastReplyPatience : kUnlistedReplyPatience, [this] {
          ABSL_LOG(WARNING) << "The epoch ends without a last reply from the worker at "
                            << task_.address;
          finishing_.reset();
        });
  }

  void Leave(const Scope::Hold& /*hold*/) override { ended_ = true; }

 private:
  void Ask() {
    const int64_t waiting = received_ - reading_.inbox.Report(*lane_);
    if (asking_ || pausing_ || ended_ || !listed_ || waiting >= kUnaryElementsAhead) return;
    asking_ = true;
    wire::GetElementRequest request;
    request.set_task_id(task_.task_id);
    request.set_trainer_id(reading_.options.trainer_id);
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
      if (!response.ok() && backoff_.at_longest())
        reading_.runtime.LogRetry(absl::StrCat("The worker at ", task_.address), response.status());
      pausing_ = true;
      timer_ = reading_.loop().StartTimer(backoff_.Next(), [this] {
        pausing_ = false;
        Ask();
      });
    } else if (response.ok() && response->end_of_sequence()) {
      ended_ = true;
      owner_.on_ended(absl::OkStatus());
    } else {
      backoff_.Reset();
      ++received_;
      reading_.inbox.Push(lane_, response.ok() ? Parcel::Of(*std::move(response))
                                               : Parcel{.error = response.status()});
    }
  }

  const Reading& reading_;
  TaskRoute task_;
  const Owner owner_;
  Scope scope_;
  const std::shared_ptr<Inbox::Lane> lane_;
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

std::unique_ptr<Link> MakeUnaryLink(const Reading& reading, TaskRoute task, Link::Owner owner) {
  return std::make_unique<UnaryLink>(reading, std::move(task), std::move(owner));
}

}  // namespace feedline
