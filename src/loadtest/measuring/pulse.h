#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace feedline {

// Whether a worker, or the whole service, is answering.
struct Liveness {
  void Merge(const Liveness& other) {
    asked_since = std::min(asked_since, other.asked_since);
    last_answer = std::max(last_answer, other.last_answer);
  }

  bool has_answered() const { return last_answer != absl::InfinitePast(); }

  // Since when it has been asked, and has given nothing. In the future if nobody is asking.
  absl::Time silent_since() const { return std::max(asked_since, last_answer); }

  // Of the oldest request that is open.
  absl::Time asked_since = absl::InfiniteFuture();
  absl::Time last_answer = absl::InfinitePast();
};

// The state of some readers at one moment. Its counts run from the readers' start, and not from the
// start of the window.
struct Pulse {
  void Merge(const Pulse& other) {
    elements += other.elements;
    bytes += other.bytes;
    epochs = std::max(epochs, other.epochs);
    readers_started += other.readers_started;
    readers_ended += other.readers_ended;
    if (!other.last_retried.ok()) last_retried = other.last_retried;
    first_final_error.Update(other.first_final_error);
    fatal.Update(other.fatal);
    service.Merge(other.service);
    for (const auto& [address, liveness] : other.workers) workers[address].Merge(liveness);
  }

  int64_t elements = 0;
  int64_t bytes = 0;
  int64_t epochs = 0;
  // Readers that have had an element, and readers that will ask for no more.
  size_t readers_started = 0;
  size_t readers_ended = 0;
  absl::Status last_retried;
  absl::Status first_final_error;
  // Why the job cannot go on.
  absl::Status fatal;
  Liveness service;
  absl::flat_hash_map<std::string, Liveness> workers;
};

}  // namespace feedline
