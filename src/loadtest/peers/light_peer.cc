#include "loadtest/peers/light_peer.h"

#include "feedline/rpc_client.h"

namespace feedline {
namespace {

constexpr absl::Duration kPeerRetryPause = absl::Milliseconds(200);

}  // namespace

void LightPeer::AfterHeartbeat(HeartbeatTally& tally, absl::Time sent_at, Callback next) {
  ++tally.count;
  tally.unanswered.extract(sent_at);
  group_.last_answer = group_.loop.Now();
  tally.latency.Add(group_.last_answer - sent_at);
  Pause(group_.heartbeat_interval, std::move(next));
}

void LightPeer::Send(CountedCall call, std::function<void(const CountedCall&)> then) {
  const auto entry = pending_.insert(pending_.end(), {std::move(call)});
  entry->call.on_done = [this, entry, then = std::move(then)] {
    const absl::Status& status = entry->call.status;
    if (IsRetryable(status)) {
      ++group_.retries;
      group_.last_retried = status;
      entry->retry =
          group_.loop.StartTimer(kPeerRetryPause, [this, entry] { channel_.Send(entry->call); });
      return;
    }
    group_.fatal.Update(status);
    if (status.ok()) then(entry->call);
    // Last, since the entry owns this function.
    pending_.erase(entry);
  };
  channel_.Send(entry->call);
}

}  // namespace feedline
