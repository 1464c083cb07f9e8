#pragma once

#include <memory>
#include <string_view>

#include "engine/units.h"
#include "feedline/engine.h"

namespace feedline {

// Returns what divides `graph` into units for `engine`, or null if nothing can.
//
// An engine that has only the public interface gets units for a CustomDataset that has one source
// and does not repeat. The positions are that source's splits, which each worker lists for itself.
// A pipeline is built for each unit, and its elements are the records.
std::shared_ptr<UnitEngine> UnitEngineFor(const std::shared_ptr<Engine>& engine,
                                          std::string_view graph);

}  // namespace feedline
