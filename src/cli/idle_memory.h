#pragma once

namespace feedline {

// Starts a thread that gives the system the memory that tcmalloc holds free and has not needed for
// a while. Left to itself, tcmalloc does so only as more is freed, and so never in an idle server.
void ReturnIdleMemoryFromNowOn();

}  // namespace feedline
