#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <string>
#include <string_view>

#include "feedline/wire/status.pb.h"

namespace feedline {

// Remembers warnings and ended epochs for the status, within limits. No clock or lock.
class History {
 public:
  // Warnings of one `kind` share an entry, so that a burst of them pushes nothing else out.
  void AddWarning(std::string kind, std::string_view text, double unix_time);

  // Remembers an ended epoch. Half of the room is kept for epochs that went wrong, so that good
  // ones cannot push those out.
  void AddEpoch(wire::EndedEpoch ended);
  // Null if that epoch has not ended, or is forgotten.
  wire::EndedEpoch* FindEpoch(int64_t id);

  void Describe(wire::ClusterStatus& status) const;

 private:
  struct WarningGroup {
    std::string kind;
    wire::ClusterStatus::Warning shown;
  };

  // Both are oldest first.
  std::list<WarningGroup> warnings_;
  std::deque<wire::EndedEpoch> epochs_;
  int64_t warnings_omitted_ = 0;
  int64_t epochs_omitted_ = 0;
};

}  // namespace feedline
