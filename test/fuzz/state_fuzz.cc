#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <vector>

#include "absl/log/absl_check.h"
#include "feedline/dataset.h"
#include "fuzz/message_maker.h"
#include "fuzz/targets.h"
#include "services/dispatcher/state/dispatcher_state.h"
#include "support/parsed.h"
#include "units/wire_format.h"

namespace feedline::fuzz {
namespace {

class StateFuzzer {
 public:
  explicit StateFuzzer(FuzzedDataProvider& input)
      : input_(input), maker_(input, {"", "a:1", "a:2", "b:1"}) {
    options_.allow_differing_replay = input.ConsumeBool();
    if (input.ConsumeBool()) options_.worker_addresses = {"a", "b:1"};
    state_ = std::make_unique<DispatcherState>(options_);
    Register("../b");
  }

  void Run() {
    const std::vector<std::function<void()>> events = {
        [this] { BeginEpoch(); },
        [this] { Register(input_.PickValueInArray({"", "../b"})); },
        [this] {
          state_->datasets().Remove(maker_.Make<wire::RemoveDatasetRequest>()).IgnoreError();
        },
        [this] { state_->RemoveJob(maker_.Make<wire::RemoveJobRequest>(), now_).IgnoreError(); },
        [this] {
          Learn(Parsed<wire::ClientHeartbeatResponse>(
              state_->ClientHeartbeat(maker_.Make<wire::ClientHeartbeatRequest>(), now_)));
        },
        [this] {
          Learn(state_->ReleaseClient(maker_.Make<wire::IterationClientId>().iteration_client_id(),
                                      now_));
        },
        [this] {
          Learn(state_->WorkerHeartbeat(maker_.Make<wire::WorkerHeartbeatRequest>(), now_));
        },
        [this] { state_->WorkerUpdate(maker_.Make<wire::WorkerUpdateRequest>(), now_); },
        [this] { Learn(state_->ReportTask(maker_.Make<wire::TaskReport>(), now_)); },
        [this] { state_->GetSplit(maker_.Make<wire::GetSplitRequest>(), {}, now_); },
        [this] { ReportUnits(); },
        [this] { Claim(); },
        [this] { Fetch(); },
        [this] { RemoveTask(); },
        [this] { PassTime(); },
        [this] { Restart(); }};
    while (input_.remaining_bytes() > 0 && state_ != nullptr) {
      events[input_.ConsumeIntegralInRange<size_t>(0, events.size() - 1)]();
      if (state_ == nullptr) return;
      Effects effects = state_->TakeEffects();
      for (const Effects::SplitAnswer& answer : effects.split_answers) Learn(answer.result);
      for (const wire::TaskDef& task : effects.new_tasks) maker_.Learn(task);
      std::ranges::move(effects.fetches, std::back_inserter(fetches_));
    }
  }

 private:
  EpochTable::Division Divide(const wire::GetOrCreateIterationRequest& request) {
    if (state_->JobToDivide(request) == nullptr) return {};
    EpochTable::Division division{input_.ConsumeIntegralInRange(1, 2)};
    if (input_.ConsumeBool()) return division;
    wire::UnitPlan& plan = division.plan.emplace();
    plan.set_laps(input_.ConsumeIntegralInRange(-1, 2));
    plan.set_batches_span_laps(input_.ConsumeBool());
    for (int64_t i = 0; i < division.num_split_sources; ++i)
      plan.add_inputs()->set_size(input_.ConsumeIntegralInRange(-2, 5));
    return division;
  }

  template <typename Response>
  void Learn(const absl::StatusOr<Response>& response) {
    if (response.ok()) maker_.Learn(*response);
  }

  void Register(const std::string& id) {
    const std::string graph = CustomDataset{.repeats = input_.ConsumeBool()}.ToGraph();
    DatasetRegistry::Offer offer{.id = id,
                                 .graph = std::make_shared<std::string>(graph),
                                 .traits = TraitsOfGraph(graph),
                                 .replace = input_.ConsumeBool(),
                                 .temporary = input_.ConsumeBool()};
    absl::StatusOr<Records> stored = state_->datasets().Check(offer, now_);
    if (!stored.ok()) return;
    disk_.merge(*stored);
    Learn(state_->datasets().Register(offer, now_));
  }

  void BeginEpoch() {
    Learn(state_->GetOrCreateJob(maker_.Make<wire::GetOrCreateJobRequest>(), now_));
    const auto request = maker_.Make<wire::GetOrCreateIterationRequest>();
    if (!state_->AdmitToEpoch(request, now_).ok()) return;
    const auto pinned = state_->Pin(request, Divide(request));
    if (!pinned.ok()) return;
    for (const wire::TaskDef& task : pinned->new_tasks) maker_.Learn(task);
    Learn(state_->AddClient(pinned->epoch_id, now_, request.trainer()));
    state_->Unpin(pinned->epoch_id, now_);
  }

  // A report counts only in its turn, and a list of runs only with four numbers for each.
  void ReportUnits() {
    wire::TaskReport report;
    report.set_task_id(maker_.Make<wire::MaybeRemoveTaskRequest>().task_id());
    const EpochTable::Task* task = state_->epochs().FindTask(report.task_id());
    if (task == nullptr) return;
    report.set_worker_uid(task->worker->uid());
    report.set_event(input_.PickValueInArray(
        {wire::TaskReport::PROGRESS, wire::TaskReport::PROGRESS, wire::TaskReport::PROGRESS,
         wire::TaskReport::ENDED, wire::TaskReport::FLUSHED, wire::TaskReport::ABANDONED}));
    wire::UnitReport& units = *report.mutable_units();
    if (input_.ConsumeBool()) maker_.Fill(units);
    if (input_.ConsumeBool()) units.mutable_wish()->set_input(-1);
    units.set_sequence(sequences_[report.task_id()] + 1);
    MakeRuns(*units.mutable_delivered());
    MakeRuns(*units.mutable_dropped());
    for (auto& given_back : *units.mutable_given_back()) MakeRuns(*given_back.mutable_runs());
    const auto response = state_->ReportTask(report, now_);
    if (!response.ok()) return;
    ++sequences_[report.task_id()];
    if (response->units().has_unit()) units_.push_back(response->units().unit().id());
  }

  void Claim() {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(maker_.Make<wire::IterationClientId>().iteration_client_id());
    request.set_keeps_labels(true);
    wire::RecordClaim& claim = *request.add_claims();
    maker_.Fill(claim);
    MakeRuns(*claim.mutable_runs());
    if (input_.ConsumeBool()) maker_.Fill(*request.mutable_rank());
    if (input_.ConsumeBool()) {
      state_->ClientHeartbeat(request, now_).IgnoreError();
    } else {
      wire::IterationClientId parting;
      *parting.mutable_claims() = request.claims();
      *parting.mutable_rank() = request.rank();
      state_->ReleaseClient(request.iteration_client_id(), now_, parting).IgnoreError();
    }
  }

  void MakeRuns(RunWords& words) {
    Label runs;
    for (int count = units_.empty() ? 0 : input_.ConsumeIntegralInRange(0, 2); count > 0; --count) {
      runs.push_back({.unit = units_[input_.ConsumeIntegralInRange<size_t>(0, units_.size() - 1)],
                      .first = input_.ConsumeIntegralInRange(0, 3),
                      .count = input_.ConsumeIntegralInRange(1U, 3U)});
    }
    words.Clear();
    PackRuns(runs, words);
  }

  void Fetch() {
    using Then = SplitDealer::Fetched::Then;
    if (fetches_.empty()) return;
    const Then then = input_.PickValueInArray(
        {Then::kDone, Then::kEndOfPass, Then::kError, Then::kCouldNotReposition});
    const Effects::SplitFetch fetch = fetches_.back();
    fetches_.pop_back();
    SplitService* splits = state_->SplitsOf(fetch.epoch_id);
    if (splits == nullptr) return;
    splits->OnFetched(
        fetch.source,
        {.size = input_.ConsumeIntegralInRange(-2, 40),
         .bookmark = input_.ConsumeRandomLengthString(1),
         .splits = std::vector<Split>(
             then == Then::kCouldNotReposition ? 0 : input_.ConsumeIntegralInRange(0, 40)),
         .then = then,
         .error = then >= Then::kError ? absl::DataLossError("") : absl::OkStatus()},
        now_);
  }

  void RemoveTask() {
    const int64_t id = maker_.Make<wire::MaybeRemoveTaskRequest>().task_id();
    const EpochTable::Task* task = state_->epochs().FindTask(id);
    if (task != nullptr && task->epoch->job->coordinated()) state_->RemoveTask(id, now_);
  }

  void PassTime() {
    for (int seconds = input_.ConsumeIntegralInRange(0, 100); seconds > 0; --seconds) {
      for (const std::string& address : state_->Tick(now_ += absl::Seconds(1))) {
        state_->OnProbed(
            address, input_.ConsumeBool() ? absl::OkStatus() : absl::UnavailableError(""), now_);
      }
    }
    state_->Housekeep(now_ += absl::Hours(input_.ConsumeIntegralInRange(0, 1)));
  }

  // Whatever was stored must open. Damaged records may be refused, but must not crash what follows.
  void Restart() {
    for (const auto& [key, value] : state_->TakeChanges()) disk_[key] = value;
    std::erase_if(disk_, [](const auto& record) { return record.second == nullptr; });
    if (input_.ConsumeIntegralInRange(0, 7) == 7) Damage();
    fetches_.clear();
    state_ = std::make_unique<DispatcherState>(options_);
    const absl::Status restored = state_->Restore(disk_, now_);
    ABSL_CHECK(restored.ok() || damaged_) << restored;
    if (!restored.ok()) state_.reset();
  }

  void Damage() {
    damaged_ = true;
    if (disk_.empty()) return;
    const auto victim = std::next(
        disk_.begin(), input_.ConsumeIntegralInRange<int>(0, static_cast<int>(disk_.size()) - 1));
    stored::Record record;
    if (input_.ConsumeBool() || !record.ParseFromString(*victim->second) ||
        record.kind_case() == stored::Record::KIND_NOT_SET) {
      disk_.erase(victim);
      return;
    }
    maker_.Fill(*record.GetReflection()->MutableMessage(
        &record, record.GetDescriptor()->FindFieldByNumber(record.kind_case())));
    victim->second = std::make_shared<std::string>(record.SerializeAsString());
  }

  FuzzedDataProvider& input_;
  MessageMaker maker_;
  DispatcherState::Options options_{.stored = true};
  std::unique_ptr<DispatcherState> state_;
  std::vector<Effects::SplitFetch> fetches_;
  // The last report that each task has had accepted, and the units that have been dealt.
  std::map<int64_t, int64_t> sequences_;
  std::vector<int64_t> units_;
  Records disk_;
  bool damaged_ = false;
  absl::Time now_;
};

}  // namespace

void FuzzState(FuzzedDataProvider& input) { StateFuzzer(input).Run(); }

}  // namespace feedline::fuzz
