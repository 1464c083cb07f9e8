#pragma once

namespace feedline {

// Starts a thread that returns memory to the system, if tcmalloc holds it free and has not needed
// it for a while. By itself, tcmalloc returns memory only when more is freed, so an idle server
// would never do so.
void ReturnIdleMemoryFromNowOn();

}  // namespace feedline
