#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "reactor/trace/histogram.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace feedline {

// Finds a method's messages for reflection. They are functions since descriptors are built lazily.
struct MessageTypes {
  const google::protobuf::Descriptor* (*request)() = nullptr;
  const google::protobuf::Descriptor* (*response)() = nullptr;
};

// One of a Service's methods, and how its unary calls have ended. Thread-safe.
struct ServedMethod {
  static constexpr size_t kCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

  const char* path = nullptr;
  MessageTypes types;
  bool streams = false;
  // From a call's arrival to its answer.
  DurationHistogram latency;
  std::array<std::atomic<uint64_t>, kCodes> calls_by_code{};
};

}  // namespace feedline
