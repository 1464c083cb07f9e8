#include "loadtest/load_test.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "engine/errors.h"
#include "engine/synthetic/synthetic_engine.h"
#include "feedline/clock.h"
#include "loadtest/client_fleet.h"
#include "loadtest/reader_fleet.h"
#include "loadtest/repeat_graph.h"
#include "reactor/macros.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(20);
constexpr absl::Duration kProgressInterval = absl::Seconds(1);
// Long enough for a worker to load TensorFlow and fill a shuffle buffer.
constexpr absl::Duration kStartTimeout = absl::Seconds(60);
// Once some readers have started, how long the rest get.
constexpr absl::Duration kStragglerTimeout = absl::Seconds(10);
constexpr size_t kDefaultMaxConnections = 16;

absl::Time Now() { return SystemClock().Now(); }

absl::StatusOr<std::string> ChooseDataset(const LoadTestOptions& options, JobSession& session) {
  if (!options.dataset_id.empty()) return options.dataset_id;
  const SyntheticDataset dataset{.element_bytes = options.element_size,
                                 .production_time = options.production_time,
                                 .compressibility = options.compressibility};
  return session.Register(
      options.synthetic ? dataset.ToGraph() : RepeatGraph(dataset.Payload(), options.compression),
      options.compression);
}

absl::StatusOr<std::string> ChooseTransport(const LoadTestOptions& options,
                                            const Credentials& credentials) {
  const bool secure = credentials.uses_tls() || credentials.has_token();
  std::string transport = options.transport;
  if (transport.empty()) transport = secure ? kUnaryTransport : kRawTransport;
  if (IsRaw(transport) && secure) {
    return absl::InvalidArgumentError(
        absl::StrCat("--transport=", transport, " has no TLS and no token. Choose ",
                     transport == kRawTransport ? kUnaryTransport : kStreamTransport,
                     ", which makes the same calls."));
  }
  return transport;
}

Report PlanLoad(const LoadTestOptions& options, const std::string& transport, size_t workers) {
  Report plan{.transport = transport, .readers = static_cast<size_t>(options.readers)};
  if (options.dataset_id.empty()) plan.element_bytes = options.element_size;
  plan.threads = options.threads > 0 ? options.threads : std::thread::hardware_concurrency() / 2;
  plan.threads = std::clamp<size_t>(plan.threads, 1, plan.readers);
  if (!IsRaw(transport)) {
    plan.workers = workers;
    const size_t pairs = plan.threads * workers;
    plan.connections =
        pairs * std::clamp<size_t>(options.connections / pairs, 1, plan.readers / plan.threads);
    return plan;
  }
  plan.connections =
      options.connections > 0 ? options.connections : std::max(workers, kDefaultMaxConnections);
  plan.connections = std::min(plan.connections, plan.readers);
  plan.workers = std::min(workers, plan.connections);
  plan.threads = std::min(plan.threads, plan.connections);
  return plan;
}

absl::StatusOr<std::unique_ptr<Fleet>> StartFleet(const LoadTestOptions& options,
                                                  const Report& plan, const std::string& dataset_id,
                                                  const std::vector<ReadTarget>& targets) {
  if (IsRaw(plan.transport)) {
    return std::make_unique<ReaderFleet>(targets, plan.readers, plan.connections, plan.threads,
                                         plan.transport == kRawStreamTransport);
  }
  return StartClientFleet(
      {options.dispatcher_address, options.security},
      {.dataset_id = dataset_id, .any_worker = true, .transport = plan.transport}, plan.readers,
      plan.threads, plan.connections / (plan.threads * plan.workers));
}

// Follows a running fleet through the phases of a test.
class Observer {
 public:
  Observer(JobSession& session, Fleet& fleet, size_t readers, const std::stop_token& stop,
           const std::function<void(std::string_view)>& progress)
      : session_(session), fleet_(fleet), readers_(readers), stop_(stop), progress_(progress) {}

  absl::Status AwaitStart() {
    const absl::Time start = Now();
    while (all_.readers_started < readers_ && WhyEnded().empty()) {
      if (all_.elements > 0 && Now() - start > kStragglerTimeout) break;
      if (Now() - start > kStartTimeout) {
        return absl::DeadlineExceededError(absl::StrCat(
            "No element arrived within ", absl::FormatDuration(kStartTimeout),
            ". Check that this machine can reach the workers. ", all_.last_retried.message()));
      }
      FL_RETURN_IF_ERROR(Watch(kPollInterval, "starting").status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<ReadTally> Watch(absl::Duration duration, std::string_view phase) {
    const absl::Time start = Now();
    ReadTally total;
    while (Now() < start + duration && WhyEnded().empty()) {
      absl::SleepFor(std::min(kPollInterval, start + duration - Now()));
      const ReadTally tally = fleet_.TakeTally();
      for (ReadTally* sum : {&total, &all_, &recent_}) sum->Merge(tally);
      FL_RETURN_IF_ERROR(Explained(tally.fatal, "A worker failed a read"));
      if (Now() - last_progress_ >= kProgressInterval) FL_RETURN_IF_ERROR(Tick(phase));
    }
    return total;
  }

  // Empty while the test can go on.
  std::string WhyEnded() const {
    if (stop_.stop_requested()) return "interrupted";
    return all_.readers_ended == readers_ ? "the dataset ran out" : "";
  }

 private:
  absl::Status Tick(std::string_view phase) {
    const absl::Time now = Now();
    progress_(absl::StrFormat("%3.0f s  %-10s %s", absl::ToDoubleSeconds(now - began_), phase,
                              FormatRates(recent_, now - last_progress_)));
    recent_ = {};
    last_progress_ = now;
    const absl::Status alive = session_.joined() ? session_.Heartbeat().status() : absl::OkStatus();
    return stop_.stop_requested() ? absl::OkStatus() : alive;
  }

  JobSession& session_;
  Fleet& fleet_;
  const size_t readers_;
  const std::stop_token& stop_;
  const std::function<void(std::string_view)>& progress_;
  const absl::Time began_ = Now();
  absl::Time last_progress_ = began_;
  ReadTally all_;
  ReadTally recent_;
};

}  // namespace

absl::StatusOr<Report> RunLoadTest(const LoadTestOptions& options, const std::stop_token& stop,
                                   const std::function<void(std::string_view)>& progress) {
  FL_ASSIGN_OR_RETURN(const HostPort dispatcher,
                      ParseServiceAddress("dispatcher_address", options.dispatcher_address));
  FL_ASSIGN_OR_RETURN(Credentials credentials,
                      Credentials::Load(options.security, Credentials::Role::kClient));
  FL_ASSIGN_OR_RETURN(const std::string transport, ChooseTransport(options, credentials));
  JobSession session(dispatcher, std::move(credentials), stop);
  FL_ASSIGN_OR_RETURN(const std::string dataset_id, ChooseDataset(options, session));
  FL_RETURN_IF_ERROR(session.Join(dataset_id));
  FL_ASSIGN_OR_RETURN(const std::vector<ReadTarget> targets, session.FindTargets());
  if (targets.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The dispatcher at ", dispatcher.ToString(), " has no workers. Start one, and try again."));
  }

  // Feedline's readers begin a job of their own.
  if (!IsRaw(transport)) session.Leave();

  Report report = PlanLoad(options, transport, targets.size());
  FL_ASSIGN_OR_RETURN(const auto fleet, StartFleet(options, report, dataset_id, targets));
  Observer observer(session, *fleet, report.readers, stop, progress);
  FL_RETURN_IF_ERROR(observer.AwaitStart());
  FL_RETURN_IF_ERROR(observer.Watch(options.warmup, "warming up").status());
  if (const std::string reason = observer.WhyEnded(); !reason.empty()) {
    return absl::AbortedError(
        absl::StrCat("Nothing was measured (", reason,
                     " during the warm-up). Use an endless dataset, or a shorter --warmup."));
  }

  fleet->TakeCounts();
  const CpuReading before(fleet->ThreadCpuTimes());
  FL_ASSIGN_OR_RETURN(report.tally, observer.Watch(options.duration, "measuring"));
  const CpuReading after(fleet->ThreadCpuTimes());
  report.fairness = JainsIndex(fleet->TakeCounts());
  report.elapsed = after.taken_at() - before.taken_at();
  report.cpu = after.Since(before);
  report.ended_early = observer.WhyEnded();
  return report;
}

}  // namespace feedline
