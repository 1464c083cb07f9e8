#include "services/admin/survey.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "services/admin/activity.h"
#include "services/admin/verdict.h"
#include "services/admin/worker_estimate.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

using State = wire::WorkerStatus;
// By the worker's index, and the task's id.
using Loads = absl::flat_hash_map<std::pair<size_t, int64_t>, wire::TaskLoad>;

bool IsThere(const wire::WorkerStatus& worker) {
  return worker.state() == State::PRESENT || worker.state() == State::DRAINING;
}

Loads ReadReports(Survey& survey) {
  Loads loads;
  wire::ClusterStatus::Totals& totals = *survey.status.mutable_totals();
  for (size_t i = 0; i < survey.workers.size(); ++i) {
    Survey::Worker& worker = survey.workers[i];
    const State::State state = worker.status.state();
    totals.set_workers_present(totals.workers_present() + (state == State::PRESENT ? 1 : 0));
    totals.set_workers_draining(totals.workers_draining() + (state == State::DRAINING ? 1 : 0));
    totals.set_workers_presumed_dead(totals.workers_presumed_dead() +
                                     (state == State::PRESUMED_DEAD ? 1 : 0));
    wire::WorkerReport report;
    if (worker.report == nullptr || !IsThere(worker.status) ||
        !report.ParseFromString(*worker.report))
      continue;
    const wire::WorkerLoad& load = *worker.status.mutable_load() = report.load();
    totals.set_elements_per_second(totals.elements_per_second() + load.elements_per_second());
    totals.set_bytes_per_second(totals.bytes_per_second() + load.bytes_per_second());
    for (wire::TaskLoad& task : *report.mutable_tasks()) loads[{i, task.task_id()}].Swap(&task);
  }
  return loads;
}

void AddMeasurements(const Survey::Job& job, const Evidence& evidence, wire::JobStatus& status) {
  ByActivity times{};
  double fill = 0;
  auto done = static_cast<double>(job.finished_tasks);
  bool sized = false;
  for (const auto& [worker, load] : evidence.measured) {
    status.set_elements_per_second(status.elements_per_second() + load->elements_per_second());
    status.set_bytes_per_second(status.bytes_per_second() + load->bytes_per_second());
    std::ranges::transform(times, ToArray(load->time()), times.begin(), std::plus());
    fill += load->queue_fill();
    done += load->progress();
    sized = sized || load->has_progress();
  }
  status.set_tasks_measured(std::ssize(evidence.measured));
  if (evidence.measured.empty()) return;
  *status.mutable_time() = ToShares(times);
  status.set_queue_fill(fill / static_cast<double>(evidence.measured.size()));
  if (sized)
    status.set_progress(done / static_cast<double>(job.finished_tasks + evidence.measured.size()));
}

wire::JobStatus DigestJob(const Survey::Job& job, const std::vector<Survey::Worker>& workers,
                          const Loads& loads) {
  Evidence evidence{.job = job};
  std::vector<double> worker_times;
  for (const Survey::Task& task : job.tasks) {
    const Survey::Worker& worker = workers[task.worker];
    if (!IsThere(worker.status) || worker.silent) evidence.missing.push_back(&worker.status);
    if (!IsThere(worker.status)) continue;
    worker_times.push_back(task.element_ns);
    if (const auto found = loads.find({task.worker, task.id}); found != loads.end()) {
      evidence.measured.push_back({&worker.status, &found->second});
    } else if (worker.status.has_load()) {
      evidence.unread.push_back(&worker.status);
    }
  }
  wire::JobStatus status = job.status;
  status.set_tasks(std::ssize(worker_times));
  AddMeasurements(job, evidence, status);
  if (const double wanted = CombinedRate(job.trainer_times); wanted > 0)
    status.set_wanted_per_second(wanted);
  if (const int64_t needed = WorkersNeeded(job.trainer_times, worker_times, job.cached); needed > 0)
    status.set_workers_needed(needed);
  *status.mutable_verdict() = Judge(status, evidence);
  return status;
}

}  // namespace

wire::ClusterStatus Digest(Survey survey) {
  const Loads loads = ReadReports(survey);
  wire::ClusterStatus& status = survey.status;
  int64_t needed = 0;
  for (const Survey::Job& job : survey.jobs) {
    needed = std::max(
        needed, (*status.add_jobs() = DigestJob(job, survey.workers, loads)).workers_needed());
  }
  wire::ClusterStatus::Totals& totals = *status.mutable_totals();
  totals.set_workers_needed(
      CapEstimate(needed, totals.workers_present() + totals.workers_draining()));
  for (Survey::Worker& worker : survey.workers) {
    if (status.workers_size() < limits::kListedWorkers)
      *status.add_workers() = std::move(worker.status);
  }
  return std::move(status);
}

}  // namespace feedline
