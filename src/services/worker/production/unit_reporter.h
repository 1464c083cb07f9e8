#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "feedline/callback.h"
#include "feedline/event_loop.h"
#include "feedline/mutex.h"
#include "feedline/wire/extension.pb.h"
#include "services/worker/production/task_meter.h"
#include "units/supply.h"

namespace feedline {

// Connects one task to its epoch's ledger on the dispatcher. It gathers what becomes of the task's
// records, and sends that in numbered reports, one at a time. The reports also carry the pipeline's
// requests for units, which are called wishes.
//
// Thread-safe, and only Ask and Rest block. Create it with std::make_shared.
class UnitReporter final : public UnitSupply, public std::enable_shared_from_this<UnitReporter> {
 public:
  using OnResponse = std::function<void(const absl::StatusOr<wire::TaskReportResponse>&)>;

  struct Options {
    std::shared_ptr<EventLoop> loop;
    std::shared_ptr<TaskMeter> meter;
    // Sends the report until the dispatcher answers. It must not call back before it returns.
    std::function<void(wire::TaskReport, OnResponse)> send;
    // The dispatcher has taken the task away, or refused a report. Runs before Ask returns.
    std::function<void(const absl::Status&)> on_lost;
    // The plan's, unless Announce gives one.
    int64_t inputs = 1;
    bool allow_differing_replay = false;
    // The task has one reader, which keeps a state.
    bool gathers_news = false;
  };

  explicit UnitReporter(Options options) : options_(std::move(options)) {}

  void Announce(const UnitPlan& plan) override;
  UnitAnswer Ask(const UnitWish& wish) override;
  void Finish(const UnitSummary& summary) override;
  void GiveBack(const Label& records, const absl::Status& cause) override;
  void NoteRetry(const absl::Status& cause) override;
  void Drop(const Label& records) override;
  bool ReportMismatch(int64_t unit) override;
  void Fail(const absl::Status& error) override;
  bool stopping() const override { return stopping_.load(std::memory_order_relaxed); }
  void Rest(absl::Duration time) override;
  absl::Time Now() const override { return options_.loop->Now(); }

  // Like Ask, but does not wait. The answer can be taken once it has come.
  void Wish(const UnitWish& wish);
  std::optional<UnitAnswer> TakeAnswer();

  // The pipeline has made an element of these records. Returns the news that must travel with it,
  // or null.
  std::shared_ptr<const wire::UnitNews> OnMade(const Label& records);

  // A trainer has taken these records. Returns the number of the report that will say so.
  int64_t Confirm(const Label& records);
  int64_t last_stored_report() const { return last_stored_report_; }

  // Takes a share of the task's allowance, for one GetElement call. Such callers keep no labels, so
  // their elements are repeated if the worker dies before it has reported their receipts. The
  // allowance, which the dispatcher has stored, bounds how many those can be. If no share is free,
  // this returns false, and `on_granted` runs later.
  bool TakeAllowance(Callback& on_granted);
  // Destroys the callbacks that wait, whose callers will then try again.
  void DropWaiting();
  // One of these three must end each share. They are for a call that got no element, for an element
  // that has arrived, and for an element that will be sent again.
  void ReturnAllowance();
  void ConfirmAllowance(const Label& records);
  void ReturnAllowanceForResending();

  // Asks the dispatcher to revoke the task, and to ask its readers which records they took. The
  // task goes on until then.
  void Resign();

  // Makes the pipeline end at its next record.
  void Stop();

  // Sends the last report. `on_done` runs when that has been answered, or never can be.
  void End(wire::TaskReport::Event event, Callback on_done);

 private:
  enum class Urgency : uint8_t { kNothingToSay, kWhenDue, kNow };
  struct GivenBack {
    Label records;
    absl::Status cause;
  };

  void Want(Urgency urgency) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  wire::UnitNews& news() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PackGivenBack(wire::UnitReport& report) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t ChooseAllowance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnAnswered(const absl::StatusOr<wire::TaskReportResponse>& response);
  absl::Status Judge(const absl::StatusOr<wire::TaskReportResponse>& response) const;
  std::vector<Callback> GrantAllowance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  std::atomic<int64_t> inputs_ = options_.inputs;
  std::atomic<bool> stopping_ = false;
  std::atomic<int64_t> last_stored_report_ = 0;

  Mutex mutex_;
  std::condition_variable changed_;
  // The next report, but for the three lists below it.
  wire::TaskReport next_ ABSL_GUARDED_BY(mutex_) = EmptyReport();
  Label delivered_ ABSL_GUARDED_BY(mutex_);
  Label dropped_ ABSL_GUARDED_BY(mutex_);
  std::vector<GivenBack> given_back_ ABSL_GUARDED_BY(mutex_);
  std::set<int64_t> unfinished_units_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<wire::UnitNews> news_ ABSL_GUARDED_BY(mutex_);
  std::optional<UnitAnswer> answer_ ABSL_GUARDED_BY(mutex_);
  Callback on_done_ ABSL_GUARDED_BY(mutex_);

  Urgency urgency_ ABSL_GUARDED_BY(mutex_) = Urgency::kNothingToSay;
  bool resigned_ ABSL_GUARDED_BY(mutex_) = false;
  bool timer_running_ ABSL_GUARDED_BY(mutex_) = false;
  // No more reports will be sent.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t reports_sent_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_sent_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Duration interval_ ABSL_GUARDED_BY(mutex_) = absl::Milliseconds(50);

  // What the answer to the report that is under way will settle.
  struct UnderWay {
    bool has_wish = false;
    bool is_last = false;
    int64_t allowance = 0;
    int64_t confirmed_shares = 0;
    Label dropped;
  };
  std::optional<UnderWay> under_way_ ABSL_GUARDED_BY(mutex_);

  int64_t allowance_ ABSL_GUARDED_BY(mutex_) = 0;
  // How many shares of the allowance are taken. A share whose element has arrived counts until its
  // report is stored.
  int64_t shares_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t newly_confirmed_shares_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t usual_confirmed_shares_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Callback> waiting_for_shares_ ABSL_GUARDED_BY(mutex_);

  static wire::TaskReport EmptyReport();
};

}  // namespace feedline
