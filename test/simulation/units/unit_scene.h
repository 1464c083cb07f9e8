#pragma once

#include "simulation/units/delivery_audit.h"
#include "simulation/units/simulated_network.h"

namespace feedline::simulation {

// What all the workers and trainers of one history share. It outlives them.
struct UnitScene {
  World& world;
  SimulatedLoop& loop;
  ModelDispatcher& dispatcher;
  SimulatedNetwork& network;
  const ModelDataset& dataset;
  DeliveryAudit& audit;
};

}  // namespace feedline::simulation
