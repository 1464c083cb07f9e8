#include "services/dispatcher/state/dispatcher_state.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

constexpr std::string_view kClientId = "Unknown iteration client id ";
constexpr std::string_view kClientLapsed =
    "This client was released, silent for longer than client_timeout_ms, or its job was removed or "
    "begun again by a new run.";

absl::Status CheckRounds(const wire::ClientHeartbeatRequest& request) {
  for (const int64_t round : {request.current_round(), request.blocked_round()}) {
    if (round < 0 || round > JoinVote::kMaxRound) {
      return absl::InvalidArgumentError(
          absl::StrCat("The heartbeat names round ", round, ", but rounds count from 0."));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string DispatcherState::Iteration::Name() const {
  return absl::StrCat("epoch ", epoch(), " of job ",
                      job->named() ? absl::StrCat("'", absl::Utf8SafeCEscape(job->user_name()), "'")
                                   : absl::StrCat(job->id));
}

DispatcherState::DispatcherState(const Options& options)
    : options_(options),
      books_{.next_id = options.first_id,
             .calendar_offset = options.calendar_offset,
             .changes = ChangeLog(options.stored)},
      datasets_(books_, options.max_dataset_bytes),
      jobs_(books_),
      workers_(books_, options.worker_addresses) {
  header_.set_first_id(options.first_id);
  header_.set_last_task_id((options.first_task_id - 1) % limits::kLargestTaskId);
}

Effects DispatcherState::TakeEffects() { return std::exchange(books_.effects, {}); }

size_t DispatcherState::num_records() const {
  return jobs_.size() + iterations_.size() + clients_.size() + tasks_.size();
}

const RegisteredDataset* DispatcherState::DatasetToSplit(
    const wire::GetOrCreateIterationRequest& request) {
  const Job* job = jobs_.Find(request.job_id());
  const bool needed = job != nullptr && job->dynamic() &&
                      !job->iterations.contains(request.repetition()) &&
                      !job->IsOver(request.repetition());
  return needed ? datasets_.Find(job->dataset_key).value_or(nullptr) : nullptr;
}

absl::StatusOr<DispatcherState::Opening> DispatcherState::Pin(
    const wire::GetOrCreateIterationRequest& request, int64_t num_split_sources) {
  Job* job = jobs_.Find(request.job_id());
  if (job == nullptr)
    return UnknownId("Job id not found: ", request.job_id(),
                     "Its last reader has left, or a new run has begun it again.");
  Opening opening;
  if (!job->iterations.contains(request.repetition())) {
    FL_ASSIGN_OR_RETURN(const Iteration* begun, Begin(*job, request, num_split_sources));
    size_t inline_budget = limits::kInlineGraphBytes;
    for (const int64_t id : begun->tasks) {
      if (tasks_.at(id).worker->takes_tasks())
        opening.new_tasks.push_back(DescribeTask(id, inline_budget));
    }
  }
  opening.iteration_id = job->iterations.at(request.repetition());
  ++iterations_.at(opening.iteration_id).holders;
  return opening;
}

absl::StatusOr<wire::IterationClientId> DispatcherState::AddClient(int64_t iteration_id,
                                                                   absl::Time now,
                                                                   uint64_t trainer) {
  if (clients_.size() >= limits::kClients) return limits::Busy(limits::kClients, "clients");
  const auto found = iterations_.find(iteration_id);
  if (found == iterations_.end())
    return UnknownId("Iteration id not found: ", iteration_id, "Its job was just removed.");
  Iteration& iteration = found->second;
  ++iteration.holders;
  Job& job = *iteration.job;
  if (iteration.clients_ever.has_value())
    job.usual_readers = std::max(job.usual_readers, ++*iteration.clients_ever);
  NoteSign(job, now);
  if (trainer == 0) job.run.only_feedline_readers = false;
  if (job.named()) jobs_.Save(job);
  const int64_t id = books_.NewId();
  clients_[id] = {.iteration = &iteration, .added = now, .trainer = trainer};
  header_.set_had_trainer(true);
  SaveClient(id);
  wire::IterationClientId response;
  response.set_iteration_client_id(id);
  return response;
}

// Even an unnamed job's iteration stays for now, since a caller whose reply was lost will retry.
void DispatcherState::Unpin(int64_t iteration_id, absl::Time now) {
  const auto found = iterations_.find(iteration_id);
  if (found == iterations_.end()) return;
  Iteration& iteration = found->second;
  --iteration.holders;
  iteration.last_release = now;
  last_trainer_seen_ = now;
}

void DispatcherState::WithdrawClient(int64_t client_id, absl::Time now) {
  const auto client = clients_.extract(client_id);
  if (client.empty()) return;
  books_.changes.Erase("client", client_id);
  client.mapped().iteration->vote.Forget(client_id);
  CountAsReader(client.mapped(), -1);
  Unpin(client.mapped().iteration->id(), now);
}

absl::StatusOr<absl::Cord> DispatcherState::ClientHeartbeat(
    const wire::ClientHeartbeatRequest& request, absl::Time now) {
  const auto found = clients_.find(request.iteration_client_id());
  if (found == clients_.end())
    return UnknownId(kClientId, request.iteration_client_id(), kClientLapsed);
  FL_RETURN_IF_ERROR(CheckRounds(request));
  FL_RETURN_IF_ERROR(found->second.iteration->failure);
  Client& client = found->second;
  Iteration& iteration = *client.iteration;
  NoteHeartbeat(found->first, client, now);
  client.element_ns = request.target_processing_time_nsec();
  if (!iteration.pending_tasks.empty()) CountVote(iteration, request, now);

  if (std::exchange(iteration.listed_at, workers_.edition()) != workers_.edition())
    iteration.listing = ListTasks(iteration);
  FL_DCHECK(iteration.listing == ListTasks(iteration));

  wire::ClientHeartbeatResponse response;
  client.edition_told = iteration.edition;
  response.set_edition(iteration.edition);
  if (!iteration.pending_tasks.empty()) response.set_block_round(iteration.vote.round());
  response.set_iteration_finished(iteration.finished());
  response.set_deployment_mode(options_.deployment_mode);
  absl::Cord reply = iteration.listing;
  reply.Append(response.SerializeAsString());
  return reply;
}

absl::Cord DispatcherState::ListTasks(const Iteration& iteration) const {
  wire::ClientHeartbeatResponse response;
  for (const int64_t id : iteration.tasks) {
    const Task& task = tasks_.at(id);
    if (task.stage == stored::Task::RETIRED ||
        (task.worker->absent() && !task.known_to_consumers()))
      continue;
    wire::TaskInfo& info = *response.add_task_info() = task.worker->record.info();
    info.set_task_id(id);
    info.set_iteration_id(iteration.id());
    info.set_starting_round(task.starting_round);
    info.set_worker_is_absent(task.worker->absent());
  }
  // In one piece, which costs gRPC the least to send.
  return absl::Cord(response.SerializeAsString());
}

absl::StatusOr<wire::Empty> DispatcherState::ReleaseClient(int64_t client_id, absl::Time now) {
  const auto client = clients_.find(client_id);
  if (client == clients_.end()) return UnknownId(kClientId, client_id, kClientLapsed);
  Iteration& iteration = *client->second.iteration;
  NoteSign(*iteration.job, now);
  if (iteration.job->named()) jobs_.Save(*iteration.job);
  RemoveClient(client_id, now);
  return wire::Empty();
}

void DispatcherState::RemoveClient(int64_t client_id, absl::Time now) {
  Iteration& iteration = *clients_.at(client_id).iteration;
  WithdrawClient(client_id, now);
  if (iteration.holders > 0) return;
  const bool collects = options_.gc_timeout != absl::InfiniteDuration();
  if (collects) DropLeftEpochs(iteration, now);
  // Nobody can come back to an unnamed job, so it need not wait for the time-out.
  if (iteration.finished() || (collects && !iteration.job->named())) Drop(iteration, now);
}

// A training loop with a fixed number of steps leaves every epoch half read, and each holds a
// pipeline on every worker. Once all the job's readers have been to a later epoch, nobody will come
// back. The newest is spared, for a reader so slow that the job does not know of it yet.
void DispatcherState::DropLeftEpochs(const Iteration& later, absl::Time now) {
  const Job& job = *later.job;
  if (!later.record.read() || later.clients_ever < job.usual_readers) return;
  std::vector<Iteration*> left;
  for (const auto& [repetition, id] : job.iterations) {
    if (repetition >= later.record.repetition()) break;
    Iteration& earlier = iterations_.at(id);
    if (earlier.holders == 0 && earlier.clients_ever.has_value() &&
        earlier.clients_ever <= later.clients_ever)
      left.push_back(&earlier);
  }
  if (!left.empty()) left.pop_back();
  for (Iteration* earlier : left) Drop(*earlier, now);
}

void DispatcherState::CountAsReader(const Client& client, int sign) {
  if (!client.heard()) return;
  client.iteration->readers += sign;
  if (client.trainer == 0) client.iteration->job->run.stock_readers += sign;
}

std::optional<int64_t> DispatcherState::HoldHeartbeat(int64_t client_id, absl::Time now) {
  const auto found = clients_.find(client_id);
  if (found == clients_.end()) return std::nullopt;
  Client& client = found->second;
  Iteration& iteration = *client.iteration;
  NoteSign(*iteration.job, now);
  const bool has_news = iteration.finished() || client.edition_told != iteration.edition;
  const bool endless = iteration.job->coordinated() ||
                       iteration.job->dataset->record.metadata().cardinality() == kEndlessSize;
  if (has_news || endless || !iteration.end_watch.TryHold(now)) return std::nullopt;
  client.last_heard = now + EndWatch::kLongestHold;
  return iteration.id();
}

std::optional<int64_t> DispatcherState::AwaitNews(const wire::ClientHeartbeatRequest& request,
                                                  absl::Time now) {
  const auto found = clients_.find(request.iteration_client_id());
  if (found == clients_.end()) return std::nullopt;
  Client& client = found->second;
  const Iteration& iteration = *client.iteration;
  NoteSign(*iteration.job, now);
  // Editions start over with the dispatcher, and a reply can be lost, so both sides must agree.
  const bool up_to_date =
      request.known_edition() == iteration.edition && client.edition_told == iteration.edition;
  if (!up_to_date || !iteration.pending_tasks.empty()) return std::nullopt;
  client.last_heard = now + kLongestWaitForNews;
  return iteration.id();
}

void DispatcherState::ExpectEnd(int64_t iteration_id, absl::Time end) {
  if (const auto found = iterations_.find(iteration_id); found != iterations_.end()) {
    found->second.end_watch.ExpectFromProgress(end);
  }
}

absl::Status DispatcherState::UnknownId(std::string_view what, int64_t id,
                                        std::string_view usual_cause) const {
  const bool from_this_run = id >= header_.first_id() && id < books_.next_id;
  return absl::NotFoundError(absl::StrCat(
      what, id, ". ",
      from_this_run ? usual_cause
                    : "The dispatcher restarted without its state, and does not know this epoch. "
                      "A work_dir lets trainers carry on after a restart.",
      " Create the ", from_this_run ? "iterator" : "dataset", " again."));
}

absl::StatusOr<DispatcherState::Iteration*> DispatcherState::Begin(
    Job& job, const wire::GetOrCreateIterationRequest& request, int64_t num_split_sources) {
  const int64_t repetition = request.repetition();
  if (job.abandoned.Contains(repetition)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "This epoch of the job '", absl::Utf8SafeCEscape(job.user_name()),
        "' was garbage collected half read, since its readers had all left it. Beginning it again "
        "would repeat data. Go on to a later epoch, or choose another job_name. To keep such "
        "epochs for longer, raise the dispatcher's job_gc_timeout_ms."));
  }
  FL_ASSIGN_OR_RETURN(DatasetUse dataset, datasets_.Use(job.dataset_key));
  auto& workers = workers_.all();
  if (job.statically_sharded() && workers_.roster_size() == 0) {
    return absl::NotFoundError(absl::StrCat("Failed to shard dataset in tf.data service: Worker ",
                                            workers.empty() ? "(any)" : workers.begin()->first,
                                            " is not in the workers list, which is empty. Static "
                                            "sharding needs the dispatcher's worker_addresses."));
  }
  if (num_split_sources > limits::kSplitSources) {
    return absl::InvalidArgumentError(
        absl::StrCat("The dataset has ", num_split_sources, " sources, but the limit is ",
                     limits::kSplitSources, ". Read them through one interleave."));
  }
  const bool too_many_epochs = iterations_.size() >= limits::kIterations;
  if (too_many_epochs || tasks_.size() + workers.size() > limits::kTasks) {
    books_.effects.warnings.emplace_back(
        "A trainer is waiting, since there is no room for another epoch. 'feedline list' shows "
        "which jobs hold them");
    return too_many_epochs ? limits::Busy(limits::kIterations, "running epochs")
                           : limits::Busy(limits::kTasks, "tasks");
  }

  stored::Iteration record;
  record.set_id(books_.NewId());
  record.set_job_id(job.id);
  record.set_repetition(repetition);
  if (request.has_epoch()) record.set_epoch(request.epoch());
  record.set_num_split_sources(num_split_sources);
  record.set_finished(job.finished.Contains(repetition));
  Iteration& iteration = InsertIteration(std::move(record), job, std::move(dataset));
  iteration.clients_ever = 0;
  Save(iteration);
  if (iteration.finished()) return &iteration;
  for (auto& [address, worker] : workers) {
    if (job.statically_sharded() && !job.coordinated() &&
        worker.record.index() != Worker::kReplaced && !worker.takes_tasks()) {
      WarnOfWaitingShard(AddTask(iteration, worker));
    } else if (worker.takes_tasks()) {
      AddTask(iteration, worker);
    }
  }
  return &iteration;
}

DispatcherState::Iteration& DispatcherState::InsertIteration(stored::Iteration record, Job& job,
                                                             DatasetUse dataset) {
  jobs_.AddIteration(job, record.repetition(), record.id(), std::move(dataset));
  Iteration& iteration = iterations_[record.id()];
  iteration.job = &job;
  iteration.vote = JoinVote(record.join_round(), record.join_floor());
  if (job.dynamic() && !record.finished())
    iteration.splits =
        std::make_unique<SplitLedger>(books_, record.id(), record.num_split_sources());
  iteration.record = std::move(record);
  return iteration;
}

void DispatcherState::NoteHeartbeat(int64_t client_id, Client& client, absl::Time now) {
  if (std::exchange(client.last_heard, now) == absl::InfiniteFuture()) {
    CountAsReader(client, 1);
    SaveClient(client_id);
  }
  Iteration& iteration = *client.iteration;
  if (iteration.record.read()) return;
  iteration.record.set_read(true);
  Save(iteration);
  iteration.first_heartbeat = now;
  Job& job = *iteration.job;
  if (std::exchange(job.run.unread, false) && job.named()) jobs_.Save(job);
  if (job.dataset->last_epoch_time != absl::InfiniteDuration())
    iteration.end_watch.ExpectFromHistory(now + job.dataset->last_epoch_time);
  if (workers_.present() == 0)
    books_.effects.log.emplace_back("A trainer is waiting, since there is no worker");
}

// All pending tasks join together, so that many new workers cost the consumers one pause.
void DispatcherState::CountVote(Iteration& iteration, const wire::ClientHeartbeatRequest& request,
                                absl::Time now) {
  iteration.vote.Count(
      request.iteration_client_id(), request.current_round(),
      request.has_blocked_round() ? std::optional(request.blocked_round()) : std::nullopt);
  const int64_t consumers = iteration.job->spec.num_consumers();
  if (std::cmp_greater_equal(iteration.vote.ready(), consumers)) {
    for (const int64_t id : std::exchange(iteration.pending_tasks, {})) {
      Task& task = tasks_.at(id);
      task.starting_round = iteration.vote.round();
      task.order = books_.NewId();
      iteration.tasks.push_back(id);
      SetStage(id, stored::Task::RUNNING);
    }
    iteration.vote = iteration.vote.Next();
  } else if (iteration.vote.JustBecameOverdue(now)) {
    books_.effects.warnings.push_back(
        absl::StrCat("Cannot add workers to ", iteration.Name(), ", since only ",
                     iteration.vote.ready(), " of its ", consumers,
                     " consumers are reading. Check that each consumer_index has a trainer"));
  }
  SaveVote(iteration);
}

void DispatcherState::SaveVote(Iteration& iteration) {
  if (iteration.record.join_round() == iteration.vote.round()) return;
  iteration.record.set_join_floor(iteration.vote.floor());
  iteration.record.set_join_round(iteration.vote.round());
  Save(iteration);
}

void DispatcherState::Announce(Iteration& iteration) {
  ++iteration.edition;
  iteration.failure = absl::OkStatus();
  iteration.listed_at = 0;
  if (iteration.record.read()) books_.effects.iterations_with_news.push_back(iteration.id());
}

void DispatcherState::CloseSplits(Iteration& iteration) {
  if (iteration.splits == nullptr) return;
  std::exchange(iteration.splits, nullptr)->Close();
  books_.effects.closed_iterations.push_back(iteration.id());
}

void DispatcherState::Drop(Iteration& iteration, absl::Time now) {
  FL_DCHECK(iteration.holders == 0);
  Job& job = *iteration.job;
  const int64_t repetition = iteration.record.repetition();
  // Where nothing was read, or every reader may see any element, an epoch can begin again.
  const bool endless = job.dataset->record.metadata().cardinality() == kEndlessSize;
  const bool may_begin_again = !iteration.record.read() || job.coordinated() ||
                               job.spec.use_cross_trainer_cache() || (endless && !job.dynamic());
  if (job.named() && !iteration.finished() && !may_begin_again) {
    job.abandoned.Insert(repetition);
    jobs_.Save(job);
  }
  Announce(iteration);
  CloseSplits(iteration);
  for (const auto* ids : {&iteration.tasks, &iteration.pending_tasks}) {
    for (const int64_t id : *ids) {
      const Task& task = tasks_.at(id);
      if (task.unfinished() && task.worker->record.is_feedline() && !task.worker->absent()) {
        wire::DeleteTasksRequest& notice = books_.effects.dropped_tasks[task.worker->address()];
        notice.set_worker_uid(task.worker->uid());
        notice.add_task_ids(id);
      }
      UnlinkTask(id);
    }
  }
  books_.changes.Erase("iteration", iteration.id());
  iterations_.erase(iterations_.find(iteration.id()));
  jobs_.RemoveIteration(job, repetition, now);
}

}  // namespace feedline
