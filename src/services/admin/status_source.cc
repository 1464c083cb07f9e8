#include "services/admin/status_source.h"

#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

// After a survey the loop is left alone for this many times as long as it took.
constexpr int kRestFactor = 10;

}  // namespace

void StatusSource::Get(Receiver receiver) {
  FL_DCHECK(loops_->control().IsCurrent());
  if (waiting_.size() < limits::kWatchers) waiting_.push_back(std::move(receiver));
  Begin();
}

void StatusSource::KeepHistory() {
  loops_->control().PostAfter(kSampleInterval, [this] { KeepHistory(); });
  Get([this, loops = loops_](const Status& status) {
    wire::ClusterStatus::Sample sample;
    sample.set_unix_time(status->unix_time());
    sample.set_elements_per_second(status->totals().elements_per_second());
    sample.set_bytes_per_second(status->totals().bytes_per_second());
    loops->control().Post([this, sample] {
      history_.push_back(sample);
      if (history_.size() > kSamples) history_.pop_front();
    });
  });
}

void StatusSource::Begin() {
  if (waiting_.empty() || std::exchange(busy_, true)) return;
  const absl::Time began = loops_->control().Now();
  Survey survey = survey_();
  survey.status.mutable_history()->Assign(history_.begin(), history_.end());
  const absl::Duration rest = kRestFactor * (loops_->control().Now() - began);
  pool_.Run([this, loops = loops_, rest, survey = std::move(survey),
             receivers = std::exchange(waiting_, {})]() mutable {
    const Status status = std::make_shared<const wire::ClusterStatus>(Digest(std::move(survey)));
    for (Receiver& receiver : receivers) std::move(receiver)(status);
    loops->control().PostAfter(rest, [this] {
      busy_ = false;
      Begin();
    });
  });
}

}  // namespace feedline
