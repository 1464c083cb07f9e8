#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "feedline/blocking_pool.h"
#include "feedline/loop_group.h"
#include "services/journal/records.h"
#include "services/journal/store.h"

namespace feedline {

// Commits a state machine's changes in groups, on a thread of its own. Whatever changes during one
// commit goes into the next. Changes that fail to commit are kept and tried again, so the store
// only ever holds a state that the machine really was in.
//
// Used only on the control loop, except for Close.
class Journal {
 public:
  using Done = absl::AnyInvocable<void(const absl::Status&) &&>;

  static constexpr absl::Duration kRetryInterval = absl::Milliseconds(250);

  struct Source {
    std::function<bool()> has_changes;
    std::function<Records()> take_changes;
  };

  // With a null `store`, everything counts as durable at once.
  Journal(std::unique_ptr<Store> store, Source source, std::shared_ptr<LoopGroup> loops);

  bool enabled() const { return writer_ != nullptr; }

  // Adds a change that does not come from the source's state. It is committed together with the
  // source's own changes.
  void Put(std::string key, std::string value);
  void Erase(std::string key);

  // Runs `done` once every change so far is durable, perhaps at once, or with a retryable error
  // once a commit has failed.
  void WhenDurable(Done done);

  // Makes sure that the changes so far will be committed.
  void Flush();

  // Commits records that nothing refers to yet, in a commit of their own. If that fails, they are
  // dropped, so a record that is too large for the disk does not block other changes.
  void CommitApart(Records records, Done done);

  // Not OK from a failed commit until one succeeds.
  const absl::Status& health() const { return health_; }
  size_t waiting() const { return this_commit_.size() + next_commit_.size(); }

  // Commits what is left and releases the store, unless the disk hangs. After the loops have
  // stopped.
  void Close();

 private:
  // Used only on the writing thread, which may outlive the journal.
  struct Writer {
    absl::Status Commit(Records changes);

    std::unique_ptr<Store> store;
    Records unwritten;
  };

  bool has_changes() const { return !added_.empty() || source_.has_changes(); }
  Records TakeChanges();
  void BeginCommit();
  void OnCommitted(const absl::Status& status);

  std::shared_ptr<Writer> writer_;
  const Source source_;
  const std::shared_ptr<LoopGroup> loops_;
  BlockingPool thread_{{.name = "fl-journal", .max_threads = 1}};
  Records added_;
  // From when a commit is scheduled until it ends.
  bool busy_ = false;
  absl::Status health_;
  std::vector<Done> this_commit_;
  std::vector<Done> next_commit_;
};

}  // namespace feedline
