#include "cli/idle_memory.h"

#include <gperftools/malloc_extension.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "absl/time/clock.h"
#include "reactor/loop/thread_name.h"

namespace feedline {
namespace {

// Memory is idle if it was free at this many looks in a row. What a busy worker frees and soon
// takes again must stay, or each element would pay for page faults.
constexpr int kIdleLooks = 12;
constexpr absl::Duration kIdleLookInterval = absl::Milliseconds(250);
// This much is left, and no more is released at once, since allocations wait meanwhile.
constexpr size_t kIdleStepBytes = size_t{8} << 20U;

size_t FreeHeapBytes() {
  size_t bytes = 0;
  MallocExtension::instance()->GetNumericProperty("tcmalloc.pageheap_free_bytes", &bytes);
  return bytes;
}

void ReturnIdleMemory() {
  size_t idle = SIZE_MAX;
  for (int look = 0; look < kIdleLooks; ++look) {
    absl::SleepFor(kIdleLookInterval);
    idle = std::min(idle, FreeHeapBytes());
  }
  for (; idle >= 2 * kIdleStepBytes; idle -= kIdleStepBytes)
    MallocExtension::instance()->ReleaseToSystem(kIdleStepBytes);
}

}  // namespace

void ReturnIdleMemoryFromNowOn() {
  std::thread([] {
    NameThisThread("fl-memory");
    while (true) ReturnIdleMemory();
  }).detach();
}

}  // namespace feedline
