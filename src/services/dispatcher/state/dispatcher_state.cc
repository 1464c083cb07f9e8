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

std::string DispatcherState::Epoch::Name() const {
  return absl::StrCat("epoch ", number(), " of job ",
                      job->named() ? absl::StrCat("'", absl::Utf8SafeCEscape(job->user_name()), "'")
                                   : absl::StrCat(job->id));
}

DispatcherState::DispatcherState(const Options& options)
    : options_(options),
      context_{.next_id = options.first_id,
               .calendar_offset = options.calendar_offset,
               .changes = ChangeLog(options.stored)},
      datasets_(context_, options.max_dataset_bytes),
      jobs_(context_),
      workers_(context_, options.worker_addresses) {
  header_.set_first_id(options.first_id);
  header_.set_last_task_id((options.first_task_id - 1) % limits::kLargestTaskId);
}

Effects DispatcherState::TakeEffects() { return std::exchange(context_.effects, {}); }

size_t DispatcherState::num_records() const {
  return jobs_.size() + epochs_.size() + clients_.size() + tasks_.size();
}

const RegisteredDataset* DispatcherState::DatasetToSplit(
    const wire::GetOrCreateIterationRequest& request) {
  const Job* job = jobs_.Find(request.job_id());
  const bool needed = job != nullptr && job->dynamic() &&
                      !job->epochs.contains(request.repetition()) &&
                      !job->IsOver(request.repetition());
  return needed ? datasets_.Find(job->dataset_key).value_or(nullptr) : nullptr;
}

absl::StatusOr<DispatcherState::PinnedEpoch> DispatcherState::Pin(
    const wire::GetOrCreateIterationRequest& request, int64_t num_split_sources) {
  Job* job = jobs_.Find(request.job_id());
  if (job == nullptr)
    return UnknownId("Job id not found: ", request.job_id(),
                     "Its last reader has left, or a new run has begun it again.");
  PinnedEpoch pinned;
  if (!job->epochs.contains(request.repetition())) {
    FL_ASSIGN_OR_RETURN(const Epoch* begun, Begin(*job, request, num_split_sources));
    size_t inline_budget = limits::kInlineGraphBytes;
    for (const int64_t id : begun->tasks) {
      if (tasks_.at(id).worker->takes_tasks())
        pinned.new_tasks.push_back(DescribeTask(id, inline_budget));
    }
  }
  pinned.epoch_id = job->epochs.at(request.repetition());
  ++epochs_.at(pinned.epoch_id).holders;
  return pinned;
}

absl::StatusOr<wire::IterationClientId> DispatcherState::AddClient(int64_t epoch_id, absl::Time now,
                                                                   uint64_t trainer) {
  if (clients_.size() >= limits::kClients) return limits::Busy(limits::kClients, "clients");
  const auto found = epochs_.find(epoch_id);
  if (found == epochs_.end())
    return UnknownId("Iteration id not found: ", epoch_id, "Its job was just removed.");
  Epoch& epoch = found->second;
  ++epoch.holders;
  Job& job = *epoch.job;
  if (epoch.clients_ever.has_value())
    job.usual_readers = std::max(job.usual_readers, ++*epoch.clients_ever);
  NoteSign(job, now);
  if (trainer == 0) job.run.only_feedline_readers = false;
  if (job.named()) jobs_.Save(job);
  const int64_t id = context_.NewId();
  clients_[id] = {.epoch = &epoch, .added = now, .trainer = trainer};
  header_.set_had_trainer(true);
  SaveClient(id);
  wire::IterationClientId response;
  response.set_iteration_client_id(id);
  return response;
}

// Even an unnamed job's epoch stays for now, since a caller whose reply was lost will retry.
void DispatcherState::Unpin(int64_t epoch_id, absl::Time now) {
  const auto found = epochs_.find(epoch_id);
  if (found == epochs_.end()) return;
  Epoch& epoch = found->second;
  --epoch.holders;
  epoch.last_release = now;
  last_trainer_seen_ = now;
}

void DispatcherState::WithdrawClient(int64_t client_id, absl::Time now) {
  const auto client = clients_.extract(client_id);
  if (client.empty()) return;
  context_.changes.Erase("client", client_id);
  client.mapped().epoch->vote.Forget(client_id);
  CountAsReader(client.mapped(), -1);
  Unpin(client.mapped().epoch->id(), now);
}

absl::StatusOr<absl::Cord> DispatcherState::ClientHeartbeat(
    const wire::ClientHeartbeatRequest& request, absl::Time now) {
  const auto found = clients_.find(request.iteration_client_id());
  if (found == clients_.end())
    return UnknownId(kClientId, request.iteration_client_id(), kClientLapsed);
  FL_RETURN_IF_ERROR(CheckRounds(request));
  FL_RETURN_IF_ERROR(found->second.epoch->failure);
  Client& client = found->second;
  Epoch& epoch = *client.epoch;
  NoteHeartbeat(found->first, client, now);
  client.element_ns = request.target_processing_time_nsec();
  if (!epoch.pending_tasks.empty()) CountVote(epoch, request, now);

  if (std::exchange(epoch.listed_at, workers_.edition()) != workers_.edition())
    epoch.listing = ListTasks(epoch);
  FL_DCHECK(epoch.listing == ListTasks(epoch));

  wire::ClientHeartbeatResponse response;
  client.edition_told = epoch.edition;
  response.set_edition(epoch.edition);
  if (!epoch.pending_tasks.empty()) response.set_block_round(epoch.vote.round());
  response.set_iteration_finished(epoch.finished());
  response.set_deployment_mode(options_.deployment_mode);
  absl::Cord reply = epoch.listing;
  reply.Append(response.SerializeAsString());
  return reply;
}

absl::Cord DispatcherState::ListTasks(const Epoch& epoch) const {
  wire::ClientHeartbeatResponse response;
  for (const int64_t id : epoch.tasks) {
    const Task& task = tasks_.at(id);
    if (task.stage == stored::Task::RETIRED ||
        (task.worker->absent() && !task.known_to_consumers()))
      continue;
    wire::TaskInfo& info = *response.add_task_info() = task.worker->record.info();
    info.set_task_id(id);
    info.set_iteration_id(epoch.id());
    info.set_starting_round(task.starting_round);
    info.set_worker_is_absent(task.worker->absent());
  }
  // In one piece, which costs gRPC the least to send.
  return absl::Cord(response.SerializeAsString());
}

absl::StatusOr<wire::Empty> DispatcherState::ReleaseClient(int64_t client_id, absl::Time now) {
  const auto client = clients_.find(client_id);
  if (client == clients_.end()) return UnknownId(kClientId, client_id, kClientLapsed);
  Epoch& epoch = *client->second.epoch;
  NoteSign(*epoch.job, now);
  if (epoch.job->named()) jobs_.Save(*epoch.job);
  RemoveClient(client_id, now);
  return wire::Empty();
}

void DispatcherState::RemoveClient(int64_t client_id, absl::Time now) {
  Epoch& epoch = *clients_.at(client_id).epoch;
  WithdrawClient(client_id, now);
  if (epoch.holders > 0) return;
  const bool collects = options_.gc_timeout != absl::InfiniteDuration();
  if (collects) DropLeftEpochs(epoch, now);
  // Nobody can come back to an unnamed job, so it need not wait for the time-out.
  if (epoch.finished() || (collects && !epoch.job->named())) Drop(epoch, now);
}

// A training loop with a fixed number of steps leaves every epoch half read, and each holds a
// pipeline on every worker. Once all the job's readers have been to a later epoch, nobody will come
// back. The newest is spared, for a reader so slow that the job does not know of it yet.
void DispatcherState::DropLeftEpochs(const Epoch& later, absl::Time now) {
  const Job& job = *later.job;
  if (!later.record.read() || later.clients_ever < job.usual_readers) return;
  std::vector<Epoch*> left;
  for (const auto& [ordinal, id] : job.epochs) {
    if (ordinal >= later.record.ordinal()) break;
    Epoch& earlier = epochs_.at(id);
    if (earlier.holders == 0 && earlier.clients_ever.has_value() &&
        earlier.clients_ever <= later.clients_ever)
      left.push_back(&earlier);
  }
  if (!left.empty()) left.pop_back();
  for (Epoch* earlier : left) Drop(*earlier, now);
}

void DispatcherState::CountAsReader(const Client& client, int sign) {
  if (!client.heard()) return;
  client.epoch->readers += sign;
  if (client.trainer == 0) client.epoch->job->run.stock_readers += sign;
}

std::optional<int64_t> DispatcherState::HoldHeartbeat(int64_t client_id, absl::Time now) {
  const auto found = clients_.find(client_id);
  if (found == clients_.end()) return std::nullopt;
  Client& client = found->second;
  Epoch& epoch = *client.epoch;
  NoteSign(*epoch.job, now);
  const bool has_news = epoch.finished() || client.edition_told != epoch.edition;
  const bool endless = epoch.job->coordinated() ||
                       epoch.job->dataset->record.metadata().cardinality() == kEndlessSize;
  if (has_news || endless || !epoch.end_watch.TryHold(now)) return std::nullopt;
  client.last_heard = now + EndWatch::kLongestHold;
  return epoch.id();
}

std::optional<int64_t> DispatcherState::AwaitNews(const wire::ClientHeartbeatRequest& request,
                                                  absl::Time now) {
  const auto found = clients_.find(request.iteration_client_id());
  if (found == clients_.end()) return std::nullopt;
  Client& client = found->second;
  const Epoch& epoch = *client.epoch;
  NoteSign(*epoch.job, now);
  // Editions start over with the dispatcher, and a reply can be lost, so both sides must agree.
  const bool up_to_date =
      request.known_edition() == epoch.edition && client.edition_told == epoch.edition;
  if (!up_to_date || !epoch.pending_tasks.empty()) return std::nullopt;
  client.last_heard = now + kLongestWaitForNews;
  return epoch.id();
}

void DispatcherState::ExpectEnd(int64_t epoch_id, absl::Time end) {
  if (const auto found = epochs_.find(epoch_id); found != epochs_.end()) {
    found->second.end_watch.ExpectFromProgress(end);
  }
}

absl::Status DispatcherState::UnknownId(std::string_view what, int64_t id,
                                        std::string_view usual_cause) const {
  const bool from_this_run = id >= header_.first_id() && id < context_.next_id;
  return absl::NotFoundError(absl::StrCat(
      what, id, ". ",
      from_this_run ? usual_cause
                    : "The dispatcher restarted without its state, and does not know this epoch. "
                      "A work_dir lets trainers carry on after a restart.",
      " Create the ", from_this_run ? "iterator" : "dataset", " again."));
}

absl::StatusOr<DispatcherState::Epoch*> DispatcherState::Begin(
    Job& job, const wire::GetOrCreateIterationRequest& request, int64_t num_split_sources) {
  const int64_t ordinal = request.repetition();
  if (job.abandoned.Contains(ordinal)) {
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
  const bool too_many_epochs = epochs_.size() >= limits::kEpochs;
  if (too_many_epochs || tasks_.size() + workers.size() > limits::kTasks) {
    context_.effects.warnings.emplace_back(
        "A trainer is waiting, since there is no room for another epoch. 'feedline list' shows "
        "which jobs hold them");
    return too_many_epochs ? limits::Busy(limits::kEpochs, "running epochs")
                           : limits::Busy(limits::kTasks, "tasks");
  }

  stored::Epoch record;
  record.set_id(context_.NewId());
  record.set_job_id(job.id);
  record.set_ordinal(ordinal);
  if (request.has_epoch()) record.set_number(request.epoch());
  record.set_num_split_sources(num_split_sources);
  record.set_finished(job.finished.Contains(ordinal));
  Epoch& epoch = InsertEpoch(std::move(record), job, std::move(dataset));
  epoch.clients_ever = 0;
  Save(epoch);
  if (epoch.finished()) return &epoch;
  for (auto& [address, worker] : workers) {
    if (job.statically_sharded() && !job.coordinated() &&
        worker.record.index() != Worker::kReplaced && !worker.takes_tasks()) {
      WarnOfWaitingShard(AddTask(epoch, worker));
    } else if (worker.takes_tasks()) {
      AddTask(epoch, worker);
    }
  }
  return &epoch;
}

DispatcherState::Epoch& DispatcherState::InsertEpoch(stored::Epoch record, Job& job,
                                                     DatasetUse dataset) {
  jobs_.AddEpoch(job, record.ordinal(), record.id(), std::move(dataset));
  Epoch& epoch = epochs_[record.id()];
  epoch.job = &job;
  epoch.vote = JoinVote(record.join_round(), record.join_floor());
  if (job.dynamic() && !record.finished())
    epoch.splits = std::make_unique<SplitLedger>(context_, record.id(), record.num_split_sources());
  epoch.record = std::move(record);
  return epoch;
}

void DispatcherState::NoteHeartbeat(int64_t client_id, Client& client, absl::Time now) {
  if (std::exchange(client.last_heard, now) == absl::InfiniteFuture()) {
    CountAsReader(client, 1);
    SaveClient(client_id);
  }
  Epoch& epoch = *client.epoch;
  if (epoch.record.read()) return;
  epoch.record.set_read(true);
  Save(epoch);
  epoch.first_heartbeat = now;
  Job& job = *epoch.job;
  if (std::exchange(job.run.unread, false) && job.named()) jobs_.Save(job);
  if (job.dataset->last_epoch_time != absl::InfiniteDuration())
    epoch.end_watch.ExpectFromHistory(now + job.dataset->last_epoch_time);
  if (workers_.present() == 0)
    context_.effects.log.emplace_back("A trainer is waiting, since there is no worker");
}

// All pending tasks join together, so that many new workers cost the consumers one pause.
void DispatcherState::CountVote(Epoch& epoch, const wire::ClientHeartbeatRequest& request,
                                absl::Time now) {
  epoch.vote.Count(
      request.iteration_client_id(), request.current_round(),
      request.has_blocked_round() ? std::optional(request.blocked_round()) : std::nullopt);
  const int64_t consumers = epoch.job->spec.num_consumers();
  if (std::cmp_greater_equal(epoch.vote.ready(), consumers)) {
    for (const int64_t id : std::exchange(epoch.pending_tasks, {})) {
      Task& task = tasks_.at(id);
      task.starting_round = epoch.vote.round();
      task.order = context_.NewId();
      epoch.tasks.push_back(id);
      SetStage(id, stored::Task::RUNNING);
    }
    epoch.vote = epoch.vote.Next();
  } else if (epoch.vote.JustBecameOverdue(now)) {
    context_.effects.warnings.push_back(absl::StrCat(
        "Cannot add workers to ", epoch.Name(), ", since only ", epoch.vote.ready(), " of its ",
        consumers, " consumers are reading. Check that each consumer_index has a trainer"));
  }
  SaveVote(epoch);
}

void DispatcherState::SaveVote(Epoch& epoch) {
  if (epoch.record.join_round() == epoch.vote.round()) return;
  epoch.record.set_join_floor(epoch.vote.floor());
  epoch.record.set_join_round(epoch.vote.round());
  Save(epoch);
}

void DispatcherState::NotifyClients(Epoch& epoch) {
  ++epoch.edition;
  epoch.failure = absl::OkStatus();
  epoch.listed_at = 0;
  if (epoch.record.read()) context_.effects.epochs_with_news.push_back(epoch.id());
}

void DispatcherState::CloseSplits(Epoch& epoch) {
  if (epoch.splits == nullptr) return;
  std::exchange(epoch.splits, nullptr)->Close();
  context_.effects.closed_epochs.push_back(epoch.id());
}

void DispatcherState::Drop(Epoch& epoch, absl::Time now) {
  FL_DCHECK(epoch.holders == 0);
  Job& job = *epoch.job;
  const int64_t ordinal = epoch.record.ordinal();
  // Where nothing was read, or every reader may see any element, an epoch can begin again.
  const bool endless = job.dataset->record.metadata().cardinality() == kEndlessSize;
  const bool may_begin_again = !epoch.record.read() || job.coordinated() ||
                               job.spec.use_cross_trainer_cache() || (endless && !job.dynamic());
  if (job.named() && !epoch.finished() && !may_begin_again) {
    job.abandoned.Insert(ordinal);
    jobs_.Save(job);
  }
  NotifyClients(epoch);
  CloseSplits(epoch);
  for (const auto* ids : {&epoch.tasks, &epoch.pending_tasks}) {
    for (const int64_t id : *ids) {
      const Task& task = tasks_.at(id);
      if (task.unfinished() && task.worker->record.is_feedline() && !task.worker->absent()) {
        wire::DeleteTasksRequest& notice = context_.effects.dropped_tasks[task.worker->address()];
        notice.set_worker_uid(task.worker->uid());
        notice.add_task_ids(id);
      }
      UnlinkTask(id);
    }
  }
  context_.changes.Erase("iteration", epoch.id());
  epochs_.erase(epochs_.find(epoch.id()));
  jobs_.RemoveEpoch(job, ordinal, now);
}

}  // namespace feedline
