#pragma once

#include <cstdint>
#include <vector>

namespace feedline {

// Returns how many workers would keep one epoch's trainers fed, or 0 if that is not known. If the
// present number of workers is close to that, it returns the present number, so that noise does not
// move an autoscaler.
//
// Both lists are in nanoseconds for each element. One says how often each trainer wants an element,
// and the other how long each worker takes to make one. An entry that is not positive and finite is
// unknown. If the trainers are `cached`, they share elements, and only the fastest needs new ones.
int64_t WorkersNeeded(const std::vector<double>& trainer_times,
                      const std::vector<double>& worker_times, bool cached = false);

// Estimates the workers needed for trainers that do not report their pace, from the mean number of
// workers that are busy. If there are too few workers, the result is only a step towards the real
// need.
int64_t WorkersNeededForLoad(double busy_workers, int64_t there);

// Elements a second, for times of that kind together. 0 if none is known.
double CombinedRate(const std::vector<double>& times);

// Caps an estimate at what a cluster of `registered` workers can grow to in one step.
int64_t CapEstimate(int64_t needed, int64_t registered);

}  // namespace feedline
