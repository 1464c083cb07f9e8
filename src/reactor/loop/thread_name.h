#pragma once

#include <pthread.h>

#include <string>

namespace feedline {

// Names the calling thread for top, perf and debuggers. Linux keeps 15 characters.
inline void NameThisThread(const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
}

}  // namespace feedline
