#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "services/common/end_forecast.h"
#include "services/dispatcher/splits/split_dealer.h"

namespace feedline {

// Answers the GetSplit calls of one epoch. A split that has reached a worker is never dealt again,
// since there is no way to know which of its records trainers have received.
//
// A state machine with no I/O, clock or lock. It puts its answers and its fetches into the effects.
// Callers must check that a request's source and pass are in range, and that its task may take
// splits.
class EpochSplits {
 public:
  // Stands for all tasks of TensorFlow's workers, which do not say who is asking.
  static constexpr int64_t kStockTasks = 0;

  EpochSplits(StateContext& context, int64_t epoch_id, int64_t num_sources)
      : context_(context), epoch_id_(epoch_id), num_sources_(num_sources) {}

  // Every request gets one answer, and each source answers in arrival order. One that is cancelled
  // takes no split.
  void Ask(const wire::GetSplitRequest& request, SplitRequestHandle handle, absl::Time now);
  void OnFetched(int64_t index, SplitDealer::Fetched part, absl::Time now);

  // Takes back a split whose reply never left for the stock worker that asked.
  void TakeBack(int64_t index, Split split, absl::Time now);
  // Queues splits that no pipeline has used, to be dealt before the others. Their source must have
  // been asked before.
  void Return(int64_t index, stored::ReturnedSplits splits);

  // How many splits the task has been dealt.
  int64_t taken_by(int64_t task_id) const;
  // Answers the task's waiting requests with `answer`.
  void Refuse(int64_t task_id, const absl::StatusOr<wire::GetSplitResponse>& answer);
  // For a task of Feedline's that will ask no more, or will start over.
  void Forget(int64_t task_id);

  // Fails the waiting requests and erases the records. Nothing may be called afterwards.
  void Close();

  // How many returned splits wait to be dealt again.
  int64_t returned() const;
  // Since this run of the dispatcher began. It counts no losses.
  const wire::SplitCounts& counts() const { return counts_; }
  // How much of the first source's present pass has been dealt, if its length is known.
  std::optional<double> progress() const;
  // Whether every source's first pass has been dealt.
  bool first_passes_dealt() const;
  // The length of a source that has been asked, if that is known.
  std::optional<int64_t> size_of(int64_t index) const;
  bool was_asked(int64_t index) const { return sources_.contains(index); }

  // When a source will run out, or did, if that has become known since the last call.
  std::optional<absl::Time> TakeForecast() { return std::exchange(forecast_, std::nullopt); }

  // Takes the sources first. Returns false if the record does not fit the others.
  [[nodiscard]] bool Restore(const stored::Record& record);
  [[nodiscard]] bool IsConsistent() const;

 private:
  using Answer = absl::StatusOr<wire::GetSplitResponse>;

  struct Request {
    wire::GetSplitRequest asked;
    SplitRequestHandle handle;
  };

  struct Source {
    int64_t index = 0;
    SplitDealer dealer;
    // By id. They are dealt before the dealer's own, whatever the pass.
    std::map<int64_t, stored::ReturnedSplits> returned;
    int64_t redealt = 0;
    int64_t dealt_to_stock = 0;
    std::list<Request> waiting;
    std::optional<EndForecast> forecast;
  };

  void AnswerWaiting(Source& source, absl::Time now);
  // These return nullopt if the answer has to be fetched first.
  std::optional<Answer> AnswerTask(Source& source, const wire::GetSplitRequest& request,
                                   absl::Time now);
  std::optional<Answer> Deal(Source& source, const wire::GetSplitRequest& request, absl::Time now);
  std::optional<Split> TakeReturned(Source& source);
  void EraseOldestReturned(Source& source);
  void Forecast(Source& source, absl::Time now);
  bool RestoreSource(const stored::Source& saved);
  std::string KeyOf(const Source& source) const;
  void Save(const Source& source);

  StateContext& context_;
  const int64_t epoch_id_;
  const int64_t num_sources_;
  // Each is made when it is first asked for.
  std::map<int64_t, Source> sources_;
  // By task, and then by source.
  std::map<int64_t, std::map<int64_t, stored::SplitTaker>> takers_;
  std::optional<absl::Time> forecast_;
  wire::SplitCounts counts_;
};

// Whether a stored number could be a count. Sums of such numbers cannot overflow.
inline bool IsStoredCount(int64_t value) { return value >= 0 && value < (int64_t{1} << 46U); }

// The answer to a task that is no longer its worker's.
wire::GetSplitResponse SplitsRevoked();
wire::GetSplitResponse EndOfSplits();

}  // namespace feedline
