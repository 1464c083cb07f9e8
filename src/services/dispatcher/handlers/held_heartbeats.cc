#include "services/dispatcher/handlers/held_heartbeats.h"

#include <optional>
#include <utility>

#include "reactor/macros.h"

namespace feedline {

void HeldHeartbeats::Arrive(const wire::ClientHeartbeatRequest& request, HeartbeatCall call) {
  FL_DCHECK(control_.loop().IsCurrent());
  Held held{request, std::move(call)};
  const int64_t client = request.iteration_client_id();
  const absl::Duration wait_for_news = control_.state->HearPace(request, control_.Now());
  const std::optional<int64_t> epoch = control_.state->HoldHeartbeat(request, control_.Now());
  if (!epoch.has_value()) {
    Answer(held);
    return;
  }
  held.timeout = control_.loop().StartTimer(
      request.known_edition() != 0 ? wait_for_news : EndWatch::kLongestHold,
      [this, id = *epoch, client] {
        auto& clients = held_.at(id);
        Answer(clients.extract(client).mapped());
        if (clients.empty()) held_.erase(id);
      });
  held_[*epoch].insert_or_assign(client, std::move(held));
}

void HeldHeartbeats::Release(int64_t epoch_id) {
  const auto released = held_.extract(epoch_id);
  if (released.empty()) return;
  for (auto& [client, held] : released.mapped()) Answer(held);
}

void HeldHeartbeats::Answer(Held& held) {
  control_.ReplyEncoded(std::move(held.call),
                        control_.state->ClientHeartbeat(held.request, control_.Now()));
}

}  // namespace feedline
