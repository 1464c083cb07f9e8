#pragma once

#include <cstdint>
#include <vector>

namespace feedline {

// How many workers would keep one epoch's trainers fed, or 0 if that is not known. If the number
// that is there comes close, it is the answer, so that noise does not move whoever follows the
// estimate.
//
// Both lists are nanoseconds for each element: how often each trainer wants one, and how long each
// worker takes to make one. Entries that are not positive and finite are unknown. If the trainers
// are `cached`, they share elements, and only the fastest needs new ones.
int64_t WorkersNeeded(const std::vector<double>& trainer_times,
                      const std::vector<double>& worker_times, bool cached = false);

// The same for trainers that do not tell their pace, from the mean number of workers at work. If
// they are too few, it is only a step towards the need.
int64_t WorkersNeededForLoad(double busy_workers, int64_t there);

// Elements a second, for times of that kind together. 0 if none is known.
double CombinedRate(const std::vector<double>& times);

// Keeps an estimate to a step that a cluster of `registered` workers can take at once.
int64_t CapEstimate(int64_t needed, int64_t registered);

}  // namespace feedline
