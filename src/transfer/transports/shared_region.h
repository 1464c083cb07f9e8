#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

// The memory of one `shm` connection, as either end maps it.
namespace feedline::shm {

// Of address space. Pages exist only once they are reserved and touched.
inline constexpr size_t kRegionBytes = size_t{512} << 20U;
// Blocks are whole pages, so that each can be given back to the system alone.
inline constexpr size_t kPageBytes = 4096;

inline size_t WholePages(size_t bytes) {
  return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
}

struct Unmapper {
  void operator()(char* region) const { munmap(region, kRegionBytes); }
};
using Region = std::unique_ptr<char, Unmapper>;

// Null, with errno set, if it fails.
inline Region MapRegion(int flags, int descriptor) {
  void* region = mmap(nullptr, kRegionBytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (region == MAP_FAILED) return nullptr;
  // A dump would fill in every page.
  madvise(region, kRegionBytes, MADV_DONTDUMP);
  return Region(static_cast<char*>(region));
}

}  // namespace feedline::shm
