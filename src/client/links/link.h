#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "client/links/reader_context.h"
#include "client/links/record_book.h"
#include "units/label.h"

namespace feedline {

// Fetches one task's elements into the inbox, over as many connections as it takes. Used only on
// the client's loop. What it has put in the inbox stays there when it is destroyed.
class Link {
 public:
  // These may not destroy the link.
  struct Owner {
    // Among how many links the reader's buffer is divided.
    std::function<size_t()> sharers;
    // The link will fetch no more: OK at the task's end.
    std::function<void(absl::Status)> on_ended;
    // The link has paused until Resume.
    std::function<void()> on_dormant;
    // Null unless the reader keeps a state.
    RecordBook* records = nullptr;
  };

  virtual ~Link() = default;

  // While the dispatcher does not list the task, the link begins no call. One that is under way
  // goes on, since the worker may be only presumed dead.
  virtual void SetListed(bool listed) = 0;

  // Whether the worker has ever answered, or is connected now.
  virtual bool reached() const = 0;

  // Enters all that the trainer has taken in the owner's records.
  virtual void CatchUp() {}

  // The trainer has found nothing.
  virtual void Resume() {}

  // The epoch is over. Keeps `hold` for as long as an element may still be on its way.
  virtual void Finish(const Scope::Hold& /*hold*/) {}

  // For a link that is about to be destroyed. If its task has units, this drops what the trainer
  // has not taken, and returns what it has taken and the task may not have reported.
  virtual Label Surrender() { return {}; }

  // The reader is closing. Keeps `hold` until the worker has taken back what it can.
  virtual void Leave(const Scope::Hold& /*hold*/) {}
};

// Ends with UNIMPLEMENTED if the worker has no streams.
std::unique_ptr<Link> MakeStreamLink(const ReaderContext& context, TaskRoute task,
                                     Link::Owner owner);

// By GetElement, which every worker serves. It can give nothing back.
std::unique_ptr<Link> MakeUnaryLink(const ReaderContext& context, TaskRoute task,
                                    Link::Owner owner);

}  // namespace feedline
