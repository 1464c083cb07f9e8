#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "feedline/mutex.h"
#include "reactor/macros.h"

namespace feedline {

// Gives everyone who asks for a key the same object, for as long as any of them keeps it.
// Thread-safe.
template <typename T>
class SharedByKey {
 public:
  template <typename Make>
  absl::StatusOr<std::shared_ptr<T>> Get(const std::string& key, Make make) {
    MutexLock lock(mutex_);
    if (std::shared_ptr<T> found = objects_[key].lock()) return found;
    std::erase_if(objects_, [](const auto& entry) { return entry.second.expired(); });
    FL_ASSIGN_OR_RETURN(std::shared_ptr<T> made, make());
    objects_[key] = made;
    return made;
  }

 private:
  Mutex mutex_;
  std::map<std::string, std::weak_ptr<T>> objects_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
