#include "client/links/lane_link.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace feedline {

LaneLink::LaneLink(const ReaderContext& context, Sequence& sequence, int64_t lane, Owner& owner)
    : context_(context), sequence_(sequence), leg_(sequence.leg()), lane_(lane), owner_(owner) {}

bool LaneLink::needs_marks() const {
  return !has_last_mark_ && leg_ == sequence_.leg() && sequence_.course().lanes() > 0 &&
         !sequence_.outcome().has_value();
}

int64_t LaneLink::passed() const {
  if (!wants_.empty()) return wants_.begin()->first;
  return leg_ == sequence_.leg() ? sequence_.placed(lane_) : told_passed_;
}

void LaneLink::MoveTo(std::optional<TaskRoute> task, bool died) {
  if (std::exchange(at_work_, false) && died && is_needed() && ++strikes_ == kMostStrikes) {
    owner_.OnFailure(absl::InternalError(absl::StrCat(
        kMostStrikes, " workers in a row died while they made element ", marks_, " of lane ", lane_,
        ". A record there probably crashes the pipeline, or takes all of a worker's memory. Look "
        "in the workers' logs, and mend or remove that record.")));
    task.reset();
  }
  stream_.reset();
  task_ = std::move(task);
  reached_ = limited_ = pausing_ = false;
  pause_ = {};
  backoff_.Reset();
}

void LaneLink::Want(const Sequence::Share& share) {
  wants_.insert_or_assign(wants_.end(), share.index, share);
  unsent_wants_.push_back(share.index);
}

void LaneLink::Withdraw(int64_t first_step) {
  absl::erase_if(wants_, [&](const auto& entry) { return entry.second.step >= first_step; });
  std::erase_if(unsent_wants_, [this](int64_t index) { return !wants_.contains(index); });
}

void LaneLink::Flush(bool waiting) {
  waiting_ = waiting;
  if (stream_ == nullptr) {
    Connect();
  } else if (!unsent_wants_.empty() || told_passed_ != passed() || (waiting && !told_waiting_)) {
    Send();
  }
}

void LaneLink::Connect() {
  if (!task_.has_value() || pausing_ || leaving_ || !is_needed()) return;
  wire::StreamRequest first;
  wire::LaneRequest& request = *first.mutable_lane();
  wire::LaneRequest::Open& open = *request.mutable_open();
  open.set_rank(context_.options.rank);
  open.set_leg(leg_);
  open.set_lane(lane_);
  open.set_marks(marks_);
  *open.mutable_start() = sequence_.StartOf(leg_, lane_, passed());
  unsent_wants_.clear();
  for (const auto& [index, share] : wants_) request.add_wants(index);
  request.set_passed(told_passed_ = passed());
  request.set_waiting(told_waiting_ = waiting_);
  WorkerStream::Listener& listener = *this;
  stream_ = std::make_unique<WorkerStream>(context_, *task_, /*reader_id=*/0, /*received=*/0,
                                           std::move(first), listener);
}

void LaneLink::Send() {
  if (leaving_) return;
  wire::StreamRequest message;
  wire::LaneRequest& request = *message.mutable_lane();
  request.mutable_wants()->Assign(unsent_wants_.begin(), unsent_wants_.end());
  unsent_wants_.clear();
  request.set_passed(told_passed_ = passed());
  request.set_waiting(told_waiting_ = waiting_);
  stream_->Send(std::move(message));
}

void LaneLink::Leave() {
  if (std::exchange(leaving_, true) || stream_ == nullptr) return;
  wire::StreamRequest farewell;
  farewell.set_gives_back(true);
  stream_->Send(std::move(farewell));
}

void LaneLink::OnOpened(const wire::StreamResponse::Opened& /*opened*/) {
  reached_ = at_work_ = true;
}

void LaneLink::OnFrame(const wire::StreamResponse& frame, std::vector<ReceivedElement> elements) {
  if (leaving_) return;
  limited_ = frame.limited();
  heard_at_ = context_.loop().Now();
  at_work_ = !limited_;
  if (limited_) strikes_ = 0;
  if (context_.watcher.on_arrival && !elements.empty())
    context_.watcher.on_arrival(address(), elements.size());
  if (const absl::Status heard = Hear(frame.lane(), std::move(elements)); !heard.ok()) {
    OnEnded(heard);
    return;
  }
  owner_.OnProgress();
}

absl::Status LaneLink::Hear(const wire::LaneFrame& frame, std::vector<ReceivedElement> elements) {
  std::optional<std::vector<Mark>> marks = UnpackMarks(frame.marks(), sequence_.course().taken());
  if (!marks.has_value() || frame.indices_size() != std::ssize(elements) ||
      frame.checksums_size() != std::ssize(elements)) {
    return absl::DataLossError(
        absl::StrCat("The worker at ", address(),
                     " sent marks that do not fit the epoch. Run the same release on both sides."));
  }
  if (marks->empty() && elements.empty()) return absl::OkStatus();
  if (progress_++ == 0) start_time_ = context_.loop().Now() - began_;
  strikes_ = 0;
  told_waiting_ = false;
  backoff_.Reset();
  marks_ += std::ssize(*marks);
  if (!marks->empty() && marks->back().kind != Mark::Kind::kElement) has_last_mark_ = true;
  if (leg_ == sequence_.leg()) sequence_.AddMarks(lane_, *std::move(marks));
  for (int i = 0; i < frame.indices_size(); ++i) {
    const auto want = wants_.extract(frame.indices(i));
    if (want.empty()) continue;
    if (want.mapped().checksum != frame.checksums(i)) {
      return absl::DataLossError(absl::StrCat(
          "Element ", frame.indices(i), " of lane ", lane_,
          " had other records when the worker at ", address(),
          " made it again. Check that the files are the same on all workers, and do not "
          "change during an epoch."));
    }
    owner_.OnElement(want.mapped().step, std::move(elements[i]));
  }
  return absl::OkStatus();
}

void LaneLink::OnEnded(const absl::Status& status) {
  stream_.reset();
  limited_ = false;
  // A worker that ends the stream itself is alive.
  if (!absl::IsUnavailable(status)) at_work_ = false;
  if (!leaving_ && !status.ok() && !IsRetryable(status)) {
    task_.reset();
    owner_.OnFailure(status);
    return;
  }
  if (!leaving_ && context_.watcher.on_retry) context_.watcher.on_retry(status);
  if (!leaving_ && backoff_.at_longest())
    context_.runtime.LogRetry(absl::StrCat("The worker at ", address()), status);
  pausing_ = true;
  pause_ = context_.loop().StartTimer(backoff_.Next(), [this] {
    pausing_ = false;
    owner_.OnProgress();
  });
}

}  // namespace feedline
