#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "services/common/end_forecast.h"
#include "services/dispatcher/splits/split_dealer.h"

namespace feedline {

// Knows where each split of one epoch is: undealt, leased to a task, or returned. A split is
// dealt again only if its holder gave it back or provably served nothing.
//
// A state machine with no I/O, clock or lock. Answers and fetches go to the effects. Callers check
// that indices and counts are in range.
class SplitLedger {
 public:
  struct Request {
    // Every request gets one answer. One that is cancelled takes no split.
    SplitRequestHandle handle;
    int64_t source = 0;
    int64_t pass = 0;
    // 0 for a stock worker, which gets one split and no lease.
    int64_t task_id = 0;
    int64_t previous_lease = 0;
    int64_t count = 1;
    // How many tasks are taking splits.
    int64_t sharers = 1;
  };

  SplitLedger(StateContext& context, int64_t epoch_id, int64_t num_sources)
      : context_(context), epoch_id_(epoch_id), num_sources_(num_sources) {}

  // Each source answers in arrival order.
  void Ask(Request request, absl::Time now);
  void OnFetched(int64_t index, SplitDealer::Fetched part, absl::Time now);

  // Takes back a split whose reply never left for the stock worker that asked.
  void TakeBack(int64_t index, Split split, absl::Time now);

  void NoteServed(int64_t task_id, int64_t elements);

  // From now on, anything that the task takes or has taken may reach a trainer.
  void MarkMayHaveServed(int64_t task_id);
  bool MayHaveServed(int64_t task_id) const;
  bool HasDealtWith(int64_t task_id) const { return tasks_.contains(task_id); }

  // Takes back what `report` leaves unused, and grants the task nothing more.
  void StopLeasing(const wire::TaskReport& report, absl::Time now);

  // For a task that may be gone for good. Returns how many more of its splits may be lost than
  // earlier calls said. If `unanswered_reads` is set, each element is known to be one split.
  int64_t CountAtRisk(int64_t task_id, std::optional<int64_t> unanswered_reads);

  // Forgets a task. If `reclaim` is set and it cannot have served, its splits are dealt again.
  void Release(int64_t task_id, bool reclaim, absl::Time now);

  // Fails the waiting requests and erases the records. Nothing may be called afterwards.
  void Close();

  int64_t returned() const;
  int64_t dealt_to_stock() const;
  // Since this run of the dispatcher began. It counts no losses.
  const wire::SplitCounts& counts() const { return counts_; }
  // How much of the first source's present pass has been dealt, if its length is known.
  std::optional<double> progress() const;
  bool some_pass_ended() const;
  // Whether every source's first pass has been dealt.
  bool first_passes_dealt() const;
  // The length of the only source, if there is one and that is known.
  std::optional<int64_t> sole_source_size() const;

  // When a source will run out, or did, if that has become known since the last call.
  std::optional<absl::Time> TakeForecast() { return std::exchange(forecast_, std::nullopt); }

  // Takes sources first and leases last. Returns false if the record does not fit the others.
  [[nodiscard]] bool Restore(const stored::Record& record);
  [[nodiscard]] bool IsConsistent() const;

 private:
  using Answer = absl::StatusOr<wire::LeaseSplitsResponse>;
  using Leases = std::map<int64_t, stored::Lease>;

  struct Source {
    int64_t index = 0;
    SplitDealer dealer;
    // Dealt before the dealer's own, whatever the pass.
    Leases returned;
    int64_t redealt = 0;
    int64_t dealt_to_stock = 0;
    std::list<Request> waiting;
    std::optional<EndForecast> forecast;
  };

  struct TaskLeases {
    stored::TaskLeases record;
    // By source. Once the task may have served, only the last of each is kept.
    std::map<int64_t, Leases> leases;
  };

  Source& SourceAt(int64_t index);
  TaskLeases& LeasesOf(int64_t task_id);
  void AnswerWaiting(Source& source, absl::Time now);
  std::optional<Answer> TryLease(Source& source, const Request& request, absl::Time now);
  std::optional<Answer> TryDeal(Source& source, const Request& request, absl::Time now);
  std::vector<Split> TakeReturned(Source& source, int64_t count);
  void Forecast(Source& source, int64_t dealt, absl::Time now);
  void Return(Source& source, stored::Lease lease);
  void KeepLast(Leases& leases, size_t count);
  void RefuseWaiting(Source& source, const Answer& answer, std::optional<int64_t> task_id);
  bool RestoreSource(const stored::Source& saved);
  bool RestoreLease(const stored::Lease& saved);
  std::string KeyOf(const Source& source) const;
  void Save(const Source& source);
  void Save(const TaskLeases& task);
  void Save(const stored::Lease& lease);

  StateContext& context_;
  const int64_t epoch_id_;
  const int64_t num_sources_;
  // Each is made when it is first asked for.
  std::map<int64_t, Source> sources_;
  std::map<int64_t, TaskLeases> tasks_;
  std::optional<absl::Time> forecast_;
  wire::SplitCounts counts_;
};

// The answer to a task that is no longer its worker's.
wire::LeaseSplitsResponse RevokedLease();
// The answer to a task whose worker is absent.
absl::Status PresumedDeadError();

}  // namespace feedline
