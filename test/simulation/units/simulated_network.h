#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "feedline/rpc_client.h"
#include "simulation/dispatcher/model_dispatcher.h"
#include "simulation/streams/simulated_connection.h"
#include "simulation/streams/simulated_port.h"

namespace feedline::simulation {

// How a process is connected. It must outlast the history.
struct Host {
  bool alive = true;
  // Until then, it cannot reach the dispatcher; new streams fail; and streams carry nothing.
  absl::Time no_dispatcher_until = absl::InfinitePast();
  absl::Time no_streams_until = absl::InfinitePast();
  absl::Time stalled_until = absl::InfinitePast();
};

// Carries calls to the dispatcher, and streams between readers and workers.
class SimulatedNetwork {
 public:
  SimulatedNetwork(World& world, ModelDispatcher& dispatcher)
      : world_(world), dispatcher_(dispatcher) {}

  bool Reaches(const Host& host) const {
    return host.alive && world_.now() >= host.no_dispatcher_until;
  }

  // Tries again and again until an answer comes that is not to be retried, or `caller` dies. Late
  // attempts still reach the dispatcher.
  template <typename Answer, typename Reply>
  void CallUntilAnswered(const Host& caller, Answer answer, Reply reply) {
    struct Pending {
      Answer answer;
      Reply reply;
      bool answered = false;
    };
    Attempt(caller, std::make_shared<Pending>(Pending{std::move(answer), std::move(reply)}));
  }

  void Listen(const std::string& address, Host& host, SimulatedPort& port) {
    listeners_[address] = {&host, &port};
  }

  bool AnswersProbe(const std::string& address) const {
    return Reaches(*listeners_.at(address).first);
  }

  std::unique_ptr<ConnectionToWorker> Dial(const Host& reader, const std::string& address) {
    const auto [worker, port] = listeners_.at(address);
    const SimulatedConnection connection(world_);
    if (!worker->alive ||
        world_.now() < std::max(reader.no_streams_until, worker->no_streams_until)) {
      connection.Break(world_.UpTo(300), {});
    } else {
      connection.Stall(std::max(reader.stalled_until, worker->stalled_until));
      port->Accept(connection.WorkerEnd());
      links_.push_back({&reader, worker, connection});
    }
    return connection.ReaderEnd();
  }

  // Breaks one in `odds` of the host's connections. Either end may be slow to notice.
  void Break(const Host& host, int odds = 1) {
    std::erase_if(links_, [&](const Link& link) {
      if ((link.reader != &host && link.worker != &host) || !world_.OneIn(odds)) return false;
      const absl::Duration reader_delay = world_.UpTo(world_.OneIn(5) ? 3000 : 10);
      link.connection.Break(reader_delay, world_.UpTo(world_.OneIn(5) ? 15'000 : 10));
      return true;
    });
  }

  void Stall(Host& host, absl::Time until) {
    host.stalled_until = std::max(host.stalled_until, until);
    for (const Link& link : links_) {
      if (link.reader == &host || link.worker == &host) link.connection.Stall(until);
    }
  }

  void BreakAll() {
    for (const Link& link : std::exchange(links_, {})) link.connection.Break({}, {});
  }

 private:
  struct Link {
    const Host* reader;
    const Host* worker;
    SimulatedConnection connection;
  };

  template <typename Pending>
  void Attempt(const Host& caller, const std::shared_ptr<Pending>& call) {
    if (call->answered || !caller.alive) return;
    const absl::Duration patience = absl::Milliseconds(world_.storm ? 200 : 1000);
    world_.After(std::max(patience, caller.no_dispatcher_until - world_.now()),
                 [this, &caller, call] { Attempt(caller, call); });
    if (!Reaches(caller)) return;
    dispatcher_.Call([call](DispatcherState& state) { return call->answer(state); },
                     [this, &caller, call](const auto& response) {
                       if (Reaches(caller) && !IsRetryable(response.status()) &&
                           !std::exchange(call->answered, true))
                         call->reply(response);
                     });
  }

  World& world_;
  ModelDispatcher& dispatcher_;
  std::map<std::string, std::pair<Host*, SimulatedPort*>> listeners_;
  std::vector<Link> links_;
};

}  // namespace feedline::simulation
