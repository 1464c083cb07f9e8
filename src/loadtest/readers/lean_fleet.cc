#include "loadtest/readers/lean_fleet.h"

#include <algorithm>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/errors.h"
#include "feedline/rpc_client.h"
#include "loadtest/readers/lean_link.h"
#include "loadtest/readers/task_share.h"
#include "reactor/loop/thread_name.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr absl::Duration kIdleChannelSweepInterval = absl::Seconds(10);

class LeanCrew final : public Crew {
 public:
  LeanCrew(EventLoop& loop, Meter& meter, const Load& load)
      : loop_(loop),
        meter_(meter),
        connections_(load.connections),
        new_link_(load.transport == kRawStreamTransport ? LeanLink::NewStream : LeanLink::NewUnary),
        members_(meter.readers()) {
    CloseIdleChannels();
  }

  void SetTasks(std::vector<ListedTask> tasks) {
    tasks_ = std::move(tasks);
    listed_.clear();
    for (const ListedTask& task : tasks_) listed_.insert(task.id);
    Reassign();
  }

  void OnEpochEnded(int64_t epoch) {
    meter_.OnEpochEnded(epoch, loop_.Now());
    ended_.clear();
    SetTasks({});
  }

  void OnJobEnded(const absl::Status& outcome) {
    outcome_ = outcome;
    SetTasks({});
  }

  void Serve(size_t index) override {
    Member& member = members_[index];
    if (!meter_.is_open_loop()) {
      for (const auto& link : member.links) link->Ask(INT64_MAX);
      return;
    }
    int64_t spare = meter_.Wanted(index, loop_.Now());
    for (const auto& link : member.links) spare -= link->asked();
    for (int64_t left = std::ssize(member.links); left > 0 && spare > 0; --left)
      spare -= member.links[member.turn++ % member.links.size()]->Ask((spare + left - 1) / left);
  }

  void AddAsks(Pulse& pulse) const override {
    for (const Member& member : members_) {
      for (const auto& link : member.links)
        pulse.workers[link->worker()].Merge({.asked_since = link->asked_since()});
    }
  }

 private:
  struct Member {
    std::vector<std::unique_ptr<LeanLink>> links;
    // Counts through the links, so that they share an open loop's requests.
    size_t turn = 0;
    // A link may come or go only outside the links' callbacks, so this timer has no delay.
    EventLoop::Timer relink;
  };

  void Reassign() {
    shares_.clear();
    for (size_t i = 0; i < members_.size(); ++i) Relink(i);
  }

  const std::vector<size_t>& ShareOf(size_t connection) {
    const auto [entry, is_new] = shares_.try_emplace(connection);
    if (is_new) {
      entry->second = ShareOfTasks(connection, connections_, tasks_.size(),
                                   [this](size_t i) { return ended_.contains(tasks_[i].id); });
    }
    return entry->second;
  }

  // Gives the reader a link to each task of its share, and retires its others.
  void Relink(size_t index) {
    const size_t connection = meter_.number(index) % connections_;
    std::map<int64_t, const ListedTask*> unlinked;
    for (const size_t i : ShareOf(connection)) {
      if (!ended_.contains(tasks_[i].id)) unlinked[tasks_[i].id] = &tasks_[i];
    }
    auto& links = members_[index].links;
    for (const auto& link : links) {
      if (link->retired() || unlinked.erase(link->task_id()) == 0)
        link->Retire(listed_.contains(link->task_id()));
    }
    std::erase_if(links, [](const auto& link) { return link->done(); });
    for (const auto& [id, task] : unlinked) links.push_back(NewLink(index, connection, *task));
    if (outcome_.has_value() && (links.empty() || !outcome_->ok()))
      meter_.OnReaderEnded(index, *outcome_, loop_.Now());
    Serve(index);
  }

  std::unique_ptr<LeanLink> NewLink(size_t index, size_t connection, const ListedTask& task) {
    std::shared_ptr<Http2Channel>& channel =
        channels_[{connection, task.server.address.ToString()}];
    if (channel == nullptr) channel = std::make_shared<Http2Channel>(loop_, task.server);
    return new_link_({.loop = loop_,
                      .channel = channel,
                      .task_id = task.id,
                      .worker = task.worker,
                      .on_elements =
                          [this, index](const LeanLink& link, int64_t elements, int64_t bytes) {
                            const absl::Time now = loop_.Now();
                            meter_.OnArrived(index, link.worker(), elements, now);
                            meter_.OnTaken(index, elements, bytes, now);
                            Serve(index);
                          },
                      .on_error =
                          [this](const absl::Status& error) {
                            meter_.OnError(error, IsRetryable(error), loop_.Now());
                          },
                      .on_task_ended =
                          [this, id = task.id] {
                            if (listed_.contains(id) && ended_.insert(id).second)
                              reassignment_ =
                                  loop_.StartTimer(absl::ZeroDuration(), [this] { Reassign(); });
                          },
                      .on_released =
                          [this, index] {
                            members_[index].relink = loop_.StartTimer(
                                absl::ZeroDuration(), [this, index] { Relink(index); });
                          }});
  }

  // Connections outlive their epoch, so that the next begins at once.
  void CloseIdleChannels() {
    std::erase_if(channels_, [](const auto& entry) { return entry.second.use_count() == 1; });
    sweep_ = loop_.StartTimer(kIdleChannelSweepInterval, [this] { CloseIdleChannels(); });
  }

  EventLoop& loop_;
  Meter& meter_;
  const size_t connections_;
  std::unique_ptr<LeanLink> (*const new_link_)(LeanLink::Setup);

  std::vector<ListedTask> tasks_;
  absl::flat_hash_set<int64_t> listed_;
  // The tasks of this epoch whose end a link has seen.
  absl::flat_hash_set<int64_t> ended_;
  // Indices into tasks_, by connection.
  std::map<size_t, std::vector<size_t>> shares_;
  // Set once the job is over.
  std::optional<absl::Status> outcome_;

  // By connection, and by the worker's numeric address.
  std::map<std::pair<size_t, std::string>, std::shared_ptr<Http2Channel>> channels_;
  std::vector<Member> members_;
  EventLoop::Timer reassignment_;
  EventLoop::Timer sweep_;
};

class LeanFleet final : public Fleet {
 public:
  LeanFleet(JobSession& session, const Load& load, JobPlan job)
      : Fleet(load, load.connections), session_(session), load_(load), job_(std::move(job)) {}

  ~LeanFleet() override {
    follower_ = {};
    StopCrews();
  }

 private:
  std::unique_ptr<Crew> NewCrew(size_t /*index*/, EventLoop& loop, Meter& meter) override {
    return std::make_unique<LeanCrew>(loop, meter, load_);
  }

  void OnStarted() override {
    follower_ = std::jthread([this](const std::stop_token& stop) {
      NameThisThread("fl-job");
      const absl::Status outcome = Explained(FollowJob(stop), "The job cannot go on");
      if (!stop.stop_requested()) TellCrews([&](LeanCrew& crew) { crew.OnJobEnded(outcome); });
    });
  }

  absl::Status FollowJob(const std::stop_token& stop) {
    for (int64_t epoch = 0; job_.has_epoch(epoch); ++epoch) {
      FL_RETURN_IF_ERROR(session_.JoinEpoch(job_.OptionsFor(epoch), stop));
      while (true) {
        FL_ASSIGN_OR_RETURN(const EpochNews news, session_.AwaitNews(stop));
        if (news.finished) break;
        TellCrews([&news](LeanCrew& crew) { crew.SetTasks(news.tasks); });
      }
      TellCrews([epoch](LeanCrew& crew) { crew.OnEpochEnded(epoch); });
      session_.Leave();
    }
    return absl::OkStatus();
  }

  void TellCrews(absl::FunctionRef<void(LeanCrew&)> tell) {
    for (Thread& thread : threads())
      thread.loop.RunAndWait([&] { tell(static_cast<LeanCrew&>(*thread.crew)); });
  }

  JobSession& session_;
  const Load load_;
  const JobPlan job_;
  std::jthread follower_;
};

}  // namespace

std::unique_ptr<Fleet> NewLeanFleet(JobSession& session, const Load& load, JobPlan job) {
  return std::make_unique<LeanFleet>(session, load, std::move(job));
}

}  // namespace feedline
