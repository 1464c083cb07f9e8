#pragma once

#include <cstddef>

#include "absl/time/time.h"

// Readings of the whole process, which may hold several servers. Each is 0 if the system does not
// provide it.
namespace feedline {

absl::Duration ProcessCpuTime();
size_t ProcessResidentBytes();
size_t ProcessThreads();
size_t ProcessOpenFiles();

}  // namespace feedline
