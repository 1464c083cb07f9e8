#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "units/mix.h"

namespace feedline {

// Returns the task that runs each of `lanes`. All ranks that list the same tasks agree on that.
// The tasks' loads differ by at most one, and most lanes stay where they are if a task comes or
// goes.
inline std::vector<int64_t> PlaceLanes(std::span<const int64_t> lanes,
                                       std::span<const int64_t> tasks) {
  std::vector<int64_t> places;
  if (tasks.empty()) return places;
  const size_t even_load = lanes.size() / tasks.size();
  size_t spare_places = lanes.size() % tasks.size();
  std::vector<size_t> loads(tasks.size());
  for (const int64_t lane : lanes) {
    size_t best = tasks.size();
    for (size_t i = 0; i < tasks.size(); ++i) {
      const bool has_room = loads[i] < even_load + (spare_places > 0 ? 1 : 0);
      if (has_room && (best == tasks.size() || Mix(lane, tasks[i]) > Mix(lane, tasks[best])))
        best = i;
    }
    if (++loads[best] > even_load) --spare_places;
    places.push_back(tasks[best]);
  }
  return places;
}

}  // namespace feedline
