#pragma once

#include <future>
#include <utility>

#include "feedline/stream.h"

namespace feedline {

// Starts a Read.
template <typename Message>
std::future<absl::StatusOr<Message>> NextOf(const StreamReader<Message>& reader) {
  std::promise<absl::StatusOr<Message>> promise;
  auto next = promise.get_future();
  reader.Read([promise = std::move(promise)](absl::StatusOr<Message> message) mutable {
    promise.set_value(std::move(message));
  });
  return next;
}

}  // namespace feedline
