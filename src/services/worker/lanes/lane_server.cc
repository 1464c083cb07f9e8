#include "services/worker/lanes/lane_server.h"

#include <algorithm>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "units/reading.h"
#include "units/retries.h"

namespace feedline {
namespace {

constexpr absl::Duration kLaneTick = absl::Milliseconds(500);
constexpr absl::Duration kLongestPatience = absl::Minutes(10);
// Each lane, and each of its ranks, adds this much to the time for which elements gather.
constexpr absl::Duration kGatheringForALane = absl::Microseconds(800);
constexpr absl::Duration kGatheringForARank = absl::Microseconds(20);
constexpr size_t kLanesOfATask = 4 * kMostLanes;

absl::Status LanesClosed() { return absl::AbortedError("The worker has given up its lanes."); }

}  // namespace

void LaneServer::Accept(const std::shared_ptr<ReaderStream>& stream,
                        const wire::StreamRequest& open) {
  FL_DCHECK(options_.loop->IsCurrent());
  if (const absl::Status admitted = Admit(stream, open); !admitted.ok()) stream->End(admitted);
  if (!std::exchange(ticking_, true)) Tick();
}

absl::Status LaneServer::Admit(const std::shared_ptr<ReaderStream>& stream,
                               const wire::StreamRequest& open) {
  if (closed_) return LanesClosed();
  const wire::LaneRequest::Open& opening = open.lane().open();
  const int64_t ranks = options_.terms.reading().world_size();
  const int64_t rank = opening.rank();
  if (!open.lane().has_open() || rank < 0 || rank >= ranks || opening.lane() < 0 ||
      !IsCount(opening.marks())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "This epoch is read by ", ranks,
        " ranks, and the stream is none of theirs. Give every reader a rank and that world_size."));
  }
  const LaneId id(opening.leg(), opening.lane());
  if (!lanes_.contains(id) && lanes_.size() >= kLanesOfATask)
    return limits::Busy(kLanesOfATask, "lanes of one task");
  Lane& lane = lanes_[id];
  lane.excused.resize(ranks);
  lane.passed.resize(ranks);
  lane.last_read = options_.loop->Now();
  FL_RETURN_IF_ERROR(lane.fatal_error);
  Dismiss(lane, rank, absl::UnavailableError("The rank has opened another stream."));

  int64_t first_need = opening.marks();
  for (const int64_t index : open.lane().wants()) first_need = std::min(first_need, index);
  if (lane.run == nullptr || first_need < lane.run->first()) {
    if (opening.start().index() > first_need)
      return absl::InvalidArgumentError("The rank needs elements from before the lane's start.");
    if (lane.run != nullptr && std::exchange(has_excused_, false))
      patience_ = std::min(2 * patience_, kLongestPatience);
    FL_RETURN_IF_ERROR(BeginRun(lane, opening));
  }
  lane.excused[rank] = false;
  lane.subscribers[rank] =
      std::make_shared<LaneSubscriber>(options_.loop, stream, opening.marks(), PumpLater());
  stream->Greet(open.open(), /*resumed=*/false);
  Hear(id, rank, open);
  return absl::OkStatus();
}

absl::Status LaneServer::BeginRun(Lane& lane, const wire::LaneRequest::Open& open) {
  FL_ASSIGN_OR_RETURN(const UnitPlan plan, FromWire(options_.terms.plan()));
  FL_ASSIGN_OR_RETURN(
      std::shared_ptr<LaneSupply> supply,
      LaneSupply::Create(plan, open.start(), open.lane(), lane.failures, options_.loop->clock()));
  std::shared_ptr<ElementSource> source = options_.open_lane(supply);
  if (source == nullptr) return LanesClosed();
  lane.run = std::make_unique<LaneRun>(std::move(supply), std::move(source), open.start().index());
  return absl::OkStatus();
}

void LaneServer::Listen(LaneId id, int64_t rank,
                        const std::shared_ptr<LaneSubscriber>& subscriber) {
  subscriber->stream().Listen(
      [weak = weak_from_this(), id, rank,
       source = std::weak_ptr(subscriber)](absl::StatusOr<wire::StreamRequest> request) {
        const auto self = weak.lock();
        if (self == nullptr) return;
        self->options_.loop->Post([self, id, rank, source, request = std::move(request)] {
          // Only its lane keeps a subscriber.
          if (!source.expired()) self->Hear(id, rank, request);
        });
      });
}

void LaneServer::Hear(LaneId id, int64_t rank, const absl::StatusOr<wire::StreamRequest>& request) {
  Lane& lane = lanes_.at(id);
  const std::shared_ptr<LaneSubscriber>& subscriber = lane.subscribers.at(rank);
  const absl::Status heard = request.ok() ? subscriber->Hear(request->lane()) : request.status();
  PumpSoon();
  if (!heard.ok()) {
    Dismiss(lane, rank, heard);
    return;
  }
  const int64_t passed = request->gives_back() ? INT64_MAX : request->lane().passed();
  if (std::exchange(lane.passed[rank], passed) < passed || request->lane().waiting())
    lane.excused[rank] = false;
  if (!request->gives_back()) {
    Listen(id, rank, subscriber);
    return;
  }
  Dismiss(lane, rank, absl::OkStatus());
  if (lane.subscribers.empty() && std::ranges::min(lane.passed) == INT64_MAX) lanes_.erase(id);
}

void LaneServer::Dismiss(Lane& lane, int64_t rank, const absl::Status& status) {
  if (const auto entry = lane.subscribers.extract(rank)) entry.mapped()->stream().End(status);
}

// The ranks open the lane again, each from where it is.
void LaneServer::OnRunFailed(Lane& lane, const absl::Status& error) {
  lane.failures = lane.run->end() > lane.run->start() ? 1 : lane.failures + 1;
  lane.fatal_error = IsPassing(error) ? JudgeFailures(error, lane.failures) : error;
  lane.run.reset();
  const absl::Status status =
      lane.fatal_error.ok() ? absl::AbortedError(error.message()) : lane.fatal_error;
  while (!lane.subscribers.empty()) Dismiss(lane, lane.subscribers.begin()->first, status);
}

void LaneServer::Close() {
  closed_ = true;
  for (auto& [id, lane] : std::exchange(lanes_, {})) {
    for (const auto& [rank, subscriber] : lane.subscribers) subscriber->stream().End(LanesClosed());
  }
}

// The result may be called from any thread.
std::function<void()> LaneServer::PumpLater() {
  return [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->options_.loop->Post([self] { self->PumpSoon(); });
  };
}

void LaneServer::PumpSoon() {
  if (!std::exchange(pump_is_due_, true))
    options_.loop->Post([self = shared_from_this()] { self->Pump(); });
}

void LaneServer::Pump() {
  pump_is_due_ = false;
  bool took_elements = false;
  for (auto& [id, lane] : lanes_) took_elements |= lane.run != nullptr && Pump(lane);
  if (!took_elements || std::exchange(gathering_, true)) return;
  const absl::Duration time =
      std::ssize(lanes_) *
      (kGatheringForALane + options_.terms.reading().world_size() * kGatheringForARank);
  options_.loop->PostAfter(time, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) {
      self->gathering_ = false;
      self->Pump();
    }
  });
}

bool LaneServer::Pump(Lane& lane) {
  LaneRun& run = *lane.run;
  const size_t window =
      std::min(options_.window_bytes, limits::ReaderShare(options_.budget->limit())) /
      lanes_.size();
  const int64_t passed = PassedByAll(lane);
  const ElementSource::Queue::Level level = run.source().queue().level();
  // The last elements stay if there is room, since a rank may yet need one as padding.
  if (level.items > 0 || !options_.budget->HasRoomAhead(window)) run.Trim(passed);
  const int64_t end = run.end();
  if (!gathering_ || level.closed ||
      level.bytes >= std::min(ReaderStream::kFrameBytes, window / 2)) {
    if (const absl::Status filled = run.Fill(window); !filled.ok()) {
      OnRunFailed(lane, filled);
      return false;
    }
  }
  const bool has_room = run.HasRoom(passed, window);
  for (auto next = lane.subscribers.begin(); next != lane.subscribers.end();) {
    const auto [rank, subscriber] = *next++;
    if (subscriber->first_need() >= run.first()) {
      const bool is_ahead = subscriber->next_mark() > run.end() && !subscriber->has_wants();
      subscriber->Send(run, /*with_marks=*/!lane.excused[rank], /*limited=*/!has_room || is_ahead);
    } else if (!lane.excused[rank] || subscriber->has_wants() ||
               subscriber->waiting_since() != absl::InfiniteFuture()) {
      Dismiss(lane, rank, absl::AbortedError("The lane has gone past what the rank needs."));
    }
  }
  if (!has_room) ExcuseLaggards(lane);
  AwaitElements(lane, has_room);
  return run.end() > end;
}

int64_t LaneServer::PassedByAll(const Lane& lane) {
  int64_t passed = INT64_MAX;
  for (size_t rank = 0; rank < lane.passed.size(); ++rank) {
    if (!lane.excused[rank]) passed = std::min(passed, lane.passed[rank]);
  }
  // Nobody is there to take more.
  return passed == INT64_MAX ? lane.run->first() : passed;
}

void LaneServer::ExcuseLaggards(const Lane& lane) {
  const auto is_out_of_patience = [this](const auto& entry) {
    return options_.loop->Now() - entry.second->waiting_since() >= patience_;
  };
  if (std::ranges::none_of(lane.subscribers, is_out_of_patience)) return;
  const int64_t hindmost = std::max(PassedByAll(lane), lane.run->first());
  for (size_t rank = 0; rank < lane.passed.size(); ++rank) {
    if (lane.passed[rank] > hindmost || lane.excused[rank]) continue;
    ABSL_LOG_EVERY_N_SEC(WARNING, 30)
        << "Rank " << rank << " has read nothing for " << patience_
        << " while another waited. If it comes back, its elements will be made again";
    // One that is only missing from this lane may be reading the others.
    const auto id = static_cast<int64_t>(rank);
    const bool stands_still = lane.subscribers.contains(id);
    for (auto& [other_id, other] : lanes_) {
      if (stands_still || !other.subscribers.contains(id)) other.excused[rank] = true;
    }
    has_excused_ = true;
    PumpSoon();
  }
}

void LaneServer::AwaitElements(Lane& lane, bool has_room) {
  const LaneRun& run = *lane.run;
  ElementSource& source = run.source();
  const ElementSource::Queue::Level level = source.queue().level();
  if (run.ended() || !has_room || lane.subscribers.empty()) return;
  // Only a lane whose next element is needed may use the memory that is kept for those who wait.
  const auto needs_more = [&](const auto& entry) {
    return entry.second->has_wants() || lane.passed[entry.first] >= run.end() ||
           entry.second->waiting_since() != absl::InfiniteFuture();
  };
  if (level.items == 0)
    std::ranges::any_of(lane.subscribers, needs_more) ? source.Demand() : source.Hasten();
  // The producer is held up by its own window, which should grow.
  if (gathering_ && level.full) source.Hasten();
  // What fills a frame has gathered for long enough.
  if (!gathering_ || !level.full)
    source.queue().Watch(gathering_ ? ReaderStream::kFrameBytes : 1, PumpLater());
}

void LaneServer::Tick() {
  const absl::Time now = options_.loop->Now();
  for (auto& [id, lane] : lanes_) {
    if (!lane.subscribers.empty()) lane.last_read = now;
  }
  std::erase_if(lanes_,
                [now](const auto& entry) { return now - entry.second.last_read > kIdleLife; });
  ticking_ = !lanes_.empty();
  if (!ticking_) return;
  PumpSoon();
  options_.loop->PostAfter(kLaneTick, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Tick();
  });
}

}  // namespace feedline
