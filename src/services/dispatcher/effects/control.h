#pragma once

#include <memory>
#include <utility>

#include "services/dispatcher/state/dispatcher_state.h"
#include "services/journal/control_loop.h"

namespace feedline {

// The control loop together with the dispatcher's state, which all parts of a dispatcher share. The
// state may be used only on that loop.
struct Control : ControlLoop {
  // `store` is null without a journal.
  Control(std::shared_ptr<LoopGroup> given_loops, std::unique_ptr<DispatcherState> given_state,
          std::unique_ptr<Store> store)
      : ControlLoop(
            std::move(given_loops), std::move(store),
            {[this] { return state->has_changes(); }, [this] { return state->TakeChanges(); }}),
        state(std::move(given_state)) {}

  const std::unique_ptr<DispatcherState> state;
};

}  // namespace feedline
