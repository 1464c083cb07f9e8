#include "loadtest/observer.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "engine/errors.h"
#include "feedline/clock.h"
#include "loadtest/cpu_meter.h"
#include "loadtest/reports/table_report.h"
#include "reactor/loop/sleep.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr absl::Duration kPulseInterval = absl::Milliseconds(50);
constexpr absl::Duration kProgressInterval = absl::Seconds(1);
// Long enough for a worker to load TensorFlow and fill a shuffle buffer.
constexpr absl::Duration kStartTimeout = absl::Seconds(60);
// Once some readers have started, how long the rest get.
constexpr absl::Duration kStragglerTimeout = absl::Seconds(10);
// An error may take the place of the first element alone, so it does not end the test at once.
constexpr absl::Duration kFirstErrorPatience = absl::Seconds(1);
// How long after the window a silence is followed, to see whether it is an outage.
constexpr absl::Duration kLongestFollowUp = absl::Seconds(5);

absl::Time Now() { return SystemClock().Now(); }

class Observer {
 public:
  Observer(Fleet& fleet, const Load& load, const Timing& timing, const std::stop_token& stop,
           const ShowProgress& progress)
      : fleet_(fleet), load_(load), timing_(timing), stop_(stop), progress_(progress) {}

  absl::StatusOr<LoadResult> Run() {
    FL_RETURN_IF_ERROR(timing_.from_the_start ? StartInWindow() : StartAndWarmUp());
    OutageWatch watch(timing_.outage_after, window_);
    const CpuReading before(fleet_.ThreadCpuTimes());
    progress_("measuring");
    while (looked_at_ < window_.end && !IsOver()) {
      FL_RETURN_IF_ERROR(Look("measuring", window_.end));
      LookForOutages(watch);
    }
    const CpuUse cpu = CpuReading(fleet_.ThreadCpuTimes()).Since(before);

    LoadResult result{.load = load_, .began = began_, .measured = fleet_.Finish()};
    result.broke_off = !pulse_.fatal.ok();
    if (result.broke_off) {
      result.ended_early = pulse_.fatal.ToString();
    } else if (result.measured.length < timing_.duration && stop_.stop_requested()) {
      result.ended_early = "interrupted";
    }
    // Otherwise a worker that died in the last moments would go unnoticed.
    while (watch.undecided() && !IsOver() && looked_at_ < window_.end + kLongestFollowUp) {
      FL_RETURN_IF_ERROR(Look("ending"));
      LookForOutages(watch);
    }

    if (load_.target_rate == 0) result.measured.AddOmittedRequests();
    result.load.workers = std::max(load_.workers, result.measured.elements_by_worker.size());
    result.outages = watch.outages();
    result.tester_cpu_cores = cpu.own;
    result.tester_limit = TesterLimit(cpu, watch.longest_standstill());
    return result;
  }

 private:
  absl::Status StartInWindow() {
    if (timing_.start_at.has_value()) {
      FL_ASSIGN_OR_RETURN(const absl::Duration wait, TimeToStart());
      progress_(
          absl::StrCat("starting in ", absl::FormatDuration(absl::Ceil(wait, kPulseInterval))));
      SleepUnlessStopped(wait, stop_);
    }
    started_at_ = last_line_at_ = Now();
    PlaceWindow(absl::ZeroDuration());
    fleet_.Start();
    return CheckIsNotOver();
  }

  absl::Status StartAndWarmUp() {
    fleet_.Start();
    absl::Time flowing_since = absl::InfiniteFuture();
    while (pulse_.readers_started < load_.readers && !IsOver() &&
           looked_at_ - flowing_since < kStragglerTimeout) {
      FL_RETURN_IF_ERROR(Look("starting"));
      if (pulse_.elements > 0) flowing_since = std::min(flowing_since, looked_at_);
    }
    FL_RETURN_IF_ERROR(CheckIsNotOver());
    FL_ASSIGN_OR_RETURN(const absl::Duration warmup,
                        timing_.start_at.has_value() ? TimeToStart() : timing_.warmup);
    PlaceWindow(warmup);
    if (warmup > absl::ZeroDuration()) progress_("warming up");
    while (Now() < window_.begin) {
      FL_RETURN_IF_ERROR(CheckIsNotOver());
      FL_RETURN_IF_ERROR(Look("warming up", window_.begin));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<absl::Duration> TimeToStart() const {
    const absl::Duration left = timing_.start_at.value_or(absl::InfinitePast()) - absl::Now();
    if (left >= absl::ZeroDuration()) return left;
    return absl::DeadlineExceededError(absl::StrCat(
        "The readers were ready ", absl::FormatDuration(absl::Ceil(-left, kPulseInterval)),
        " after --start_at. Choose a later time, and check this machine's clock."));
  }

  void PlaceWindow(absl::Duration delay) {
    const absl::Time now = Now();
    began_ = timing_.start_at.value_or(absl::Now() + delay);
    window_ = {now + delay, now + delay + timing_.duration};
    fleet_.Measure(now, window_);
  }

  bool IsOver() const {
    return stop_.stop_requested() || !pulse_.fatal.ok() || pulse_.readers_ended == load_.readers;
  }

  absl::Status CheckIsNotOver() const {
    FL_RETURN_IF_ERROR(pulse_.fatal);
    if (!stop_.stop_requested()) return absl::OkStatus();
    return absl::CancelledError("Interrupted before anything was measured.");
  }

  // Pauses, though not past `until`, and takes the pulse.
  absl::Status Look(std::string_view phase, absl::Time until = absl::InfiniteFuture()) {
    absl::SleepFor(std::min(kPulseInterval, until - Now()));
    looked_at_ = Now();
    pulse_ = fleet_.TakePulse();
    if (const absl::Duration interval = looked_at_ - last_line_at_; interval >= kProgressInterval) {
      progress_(absl::StrFormat("%3.0f s  %-10s %s",
                                absl::ToDoubleSeconds(looked_at_ - started_at_), phase,
                                FormatRates(pulse_.elements - last_line_.elements,
                                            pulse_.bytes - last_line_.bytes, interval)));
      last_line_ = pulse_;
      last_line_at_ = looked_at_;
    }
    return pulse_.elements > 0 ? absl::OkStatus() : CheckElementsMayCome();
  }

  void LookForOutages(OutageWatch& watch) const {
    const size_t known = watch.outages().size();
    watch.Look(looked_at_, pulse_);
    for (const Outage& outage : std::span(watch.outages()).subspan(known))
      progress_(absl::StrCat("outage of ", SubjectOf(outage)));
  }

  absl::Status CheckElementsMayCome() {
    FL_RETURN_IF_ERROR(pulse_.fatal);
    if (!pulse_.first_final_error.ok()) failing_since_ = std::min(failing_since_, looked_at_);
    if (looked_at_ - failing_since_ >= kFirstErrorPatience)
      return Explained(pulse_.first_final_error, "A worker failed a read");
    // The epochs of a named job may have gone to its other readers.
    if (load_.job_name.empty() && (pulse_.epochs > 1 || pulse_.readers_ended == load_.readers))
      return absl::FailedPreconditionError("The dataset has no elements. Choose another.");
    if (looked_at_ - started_at_ < kStartTimeout) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat(
        "No element arrived within ", absl::FormatDuration(kStartTimeout),
        ". Check that this machine can reach the workers. ", pulse_.last_retried.message()));
  }

  Fleet& fleet_;
  const Load& load_;
  const Timing& timing_;
  const std::stop_token& stop_;
  const ShowProgress& progress_;

  absl::Time started_at_ = Now();
  Window window_;
  // The window's beginning, by the wall clock.
  absl::Time began_;
  absl::Time looked_at_ = started_at_;
  Pulse pulse_;
  absl::Time last_line_at_ = started_at_;
  Pulse last_line_;
  absl::Time failing_since_ = absl::InfiniteFuture();
};

}  // namespace

absl::StatusOr<LoadResult> Observe(Fleet& fleet, const Load& load, const Timing& timing,
                                   const std::stop_token& stop, const ShowProgress& progress) {
  return Observer(fleet, load, timing, stop, progress).Run();
}

}  // namespace feedline
