#include "client/links/round_link.h"

#include <utility>

#include "client/runtime/process.h"
#include "transfer/methods.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

constexpr absl::Duration kAbsentWorkerPatience = absl::Seconds(1);
// One failure may be no more than a connection that had gone stale.
constexpr int kFailuresBeforeVote = 2;

}  // namespace

RoundLink::RoundLink(const ReaderContext& context, TaskRoute task)
    : context_(context),
      task_(Unshared(std::move(task), context.runtime)),
      unary_(context.options.transport == kUnaryTransport) {
  request_.set_task_id(task_.task_id);
  request_.set_consumer_index(context.options.consumer_index);
  request_.set_allow_skip(true);
}

void RoundLink::Ask(int64_t round, Done done) {
  request_.set_round_index(round);
  done_ = std::move(done);
  failures_ = 0;
  backoff_.Reset();
  Try();
}

void RoundLink::SetAbsent(bool absent) {
  if (std::exchange(absent_, absent) != absent && trying_) LimitTry();
}

absl::Status RoundLink::CheckWorker(bool listed) const {
  const bool whole = !task_.unguarded || !answered_ || retired_ || (listed && task_.connected());
  return whole ? absl::OkStatus() : VanishedError(task_);
}

void RoundLink::Retire() {
  retired_ = true;
  stream_.reset();
  if (busy()) Answer(std::nullopt);
}

void RoundLink::Try() {
  trying_ = true;
  LimitTry();
  if (const absl::Status whole = CheckWorker(/*listed=*/true); !whole.ok()) {
    Answer(whole);
    return;
  }
  if (unary_) {
    call_.emplace(context_.runtime)
        .Send(task_.channel, methods::kGetElement, request_, {},
              [this](absl::StatusOr<wire::GetElementResponse> response) {
                if (!response.ok()) {
                  Fail(response.status());
                } else if (response->end_of_sequence()) {
                  Retire();
                } else if (response->skip_task()) {
                  Answer(std::nullopt);
                } else {
                  Answer(ReceivedElement::Of(*std::move(response)));
                }
              });
    return;
  }
  // A new connection need not resume, since a round that is asked for again gets the same.
  if (stream_ == nullptr) received_ = 0;
  wire::StreamRequest request = Acknowledgement();
  *request.mutable_round() = request_;
  if (stream_ != nullptr) {
    stream_->Send(std::move(request));
    return;
  }
  Listener& listener = *this;
  stream_ =
      std::make_unique<WorkerStream>(context_, task_, RandomId(), 0, std::move(request), listener);
}

void RoundLink::LimitTry() {
  timer_ = {};
  if (!absent_) return;
  timer_ = context_.loop().StartTimer(kAbsentWorkerPatience, [this] {
    Fail(absl::UnavailableError("The worker is presumed dead."));
  });
}

wire::StreamRequest RoundLink::Acknowledgement() const {
  wire::StreamRequest request;
  request.set_acknowledged(received_);
  return request;
}

void RoundLink::OnFrame(const wire::StreamResponse& /*frame*/,
                        std::vector<ReceivedElement> elements) {
  received_ += std::ssize(elements);
  if (!trying_) return;
  if (elements.empty()) {
    Answer(std::nullopt);
  } else if (!elements[0].error.ok()) {
    Answer(elements[0].error);
  } else {
    Answer(std::move(elements[0]));
  }
}

void RoundLink::OnEnded(const absl::Status& status) {
  stream_.reset();
  if (!trying_) return;
  if (status.ok()) {
    Retire();
  } else if (absl::IsUnimplemented(status)) {
    unary_ = true;
    Try();
  } else {
    Fail(status);
  }
}

void RoundLink::Fail(const absl::Status& status) {
  trying_ = false;
  timer_ = {};
  call_.reset();
  stream_.reset();
  if (!IsRetryable(status)) {
    Answer(status);
  } else if (++failures_ < kFailuresBeforeVote) {
    RetrySoon();
  } else if (task_.unguarded && answered_) {
    Answer(VanishedError(task_));
  } else {
    VoteToRemove();
  }
}

void RoundLink::VoteToRemove() {
  wire::MaybeRemoveTaskRequest vote;
  vote.set_task_id(task_.task_id);
  vote.set_consumer_index(request_.consumer_index());
  vote.set_round(request_.round_index());
  vote.set_skipped_previous_round(request_.skipped_previous_round());
  call_.emplace(context_.runtime)
      .Send(context_.runtime.dispatcher(), methods::kMaybeRemoveTask, vote, {},
            [this](const absl::StatusOr<wire::MaybeRemoveTaskResponse>& response) {
              if (absl::IsDataLoss(response.status())) {
                Answer(response.status());
              } else {
                response.ok() && response->removed() ? Retire() : RetrySoon();
              }
            });
}

void RoundLink::RetrySoon() {
  timer_ = context_.loop().StartTimer(backoff_.Next(), [this] { Try(); });
}

void RoundLink::Answer(absl::StatusOr<std::optional<ReceivedElement>> outcome) {
  trying_ = false;
  timer_ = {};
  call_.reset();
  answered_ = true;
  request_.set_skipped_previous_round(outcome.ok() && !outcome->has_value());
  std::exchange(done_, nullptr)(std::move(outcome));
}

}  // namespace feedline
