#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/runtime/client_runtime.h"
#include "feedline/client.h"
#include "feedline/wire/dispatcher.pb.h"
#include "loadtest/calls/http2_channel.h"

namespace feedline {

// One worker's part of an epoch.
struct ListedTask {
  int64_t id = 0;
  // The worker's address as it gave it, and the way there.
  std::string worker;
  Http2Server server;
};

struct EpochNews {
  // In the order of their workers' addresses.
  std::vector<ListedTask> tasks;
  bool finished = false;
};

// A name for a job that the dispatcher may collect once nobody reads it.
std::string TemporaryJobName();

// Makes the calls that a trainer makes to a dispatcher, for the load tester. Use it on one thread
// at a time. Its methods block. Once the dispatcher has answered, they wait for it whenever it is
// away, until `stop` is signalled.
class JobSession {
 public:
  // `tls` is that of `credentials`.
  JobSession(const HostPort& dispatcher, Credentials credentials, TlsContext tls);
  ~JobSession() { Leave(); }

  // Registers a graph under `dataset_id`, which must not be the id of any other graph.
  absl::Status Register(const std::string& dataset_id, std::string graph, bool compressed,
                        int64_t cardinality, const std::stop_token& stop);

  // Returns the dataset's cardinality. Call it before joining a job, because TensorFlow's
  // dispatcher accepts a job on an unknown dataset, and then fails its workers.
  absl::StatusOr<int64_t> SizeOfDataset(const std::string& dataset_id, const std::stop_token& stop);

  absl::StatusOr<int> CountWorkers(const std::stop_token& stop);

  // Returns the id of a new job with a temporary name, made as TensorFlow's trainers make theirs.
  absl::StatusOr<int64_t> CreateNamedJob(const std::string& dataset_id,
                                         const std::stop_token& stop);

  absl::Status JoinEpoch(const ReadOptions& options, const std::stop_token& stop);

  // Keeps the epoch alive, and returns when it is first listed and whenever it has changed.
  absl::StatusOr<EpochNews> AwaitNews(const std::stop_token& stop);

  // Releases the epoch, so that workers can drop it.
  void Leave();

 private:
  absl::StatusOr<std::vector<ListedTask>> FindWorkers(const wire::ClientHeartbeatResponse& news);

  const Credentials credentials_;
  const TlsContext tls_;
  ClientRuntime runtime_;
  std::optional<wire::IterationClientId> client_id_;
  // The last reply in this epoch.
  std::optional<wire::ClientHeartbeatResponse> known_;
  // For the workers of the last list, by address and uid.
  std::map<std::pair<std::string, int64_t>, Http2Server> servers_;
};

}  // namespace feedline
