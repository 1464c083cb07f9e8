#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "feedline/callback.h"
#include "feedline/event_loop.h"
#include "feedline/rpc_client.h"
#include "feedline/wire/common.pb.h"
#include "feedline/wire/extension.pb.h"
#include "reactor/access/credentials.h"
#include "services/dispatcher/tables/worker_table.h"

namespace feedline {

// Sends new tasks to their workers, so that the workers need not wait for their next heartbeat. If
// a push fails, the heartbeat still brings the task. Used only on `loop`, except for Close.
class TaskPusher {
 public:
  // How long a frozen worker can delay the start of an epoch.
  static constexpr absl::Duration kPatience = absl::Seconds(1);

  TaskPusher(EventLoop& loop, const Credentials& credentials)
      : loop_(loop), credentials_(credentials), client_(loop) {}

  // Pushes all at once. Runs `done` in a later turn, when every worker has answered or failed to,
  // or after kPatience.
  void Push(std::vector<wire::TaskDef> tasks, Callback done);

  // Tells a worker to free these tasks' pipelines now. If the call fails, its next heartbeat has
  // the same effect.
  void Delete(const std::string& address, const wire::DeleteTasksRequest& tasks);

  // Closes the connections to workers that are gone.
  void KeepChannelsTo(const WorkerTable& workers);

  // Cancels the pushes under way. Not from the loop.
  void Close() { client_.Close(); }

 private:
  const Channel& ChannelTo(const std::string& address);

  EventLoop& loop_;
  const Credentials& credentials_;
  RpcClient client_;
  absl::flat_hash_map<std::string, Channel> channels_;
};

}  // namespace feedline
