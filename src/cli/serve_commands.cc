#include "cli/serve_commands.h"

#include <gperftools/malloc_extension.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <thread>
#include <vector>

#include "absl/log/absl_log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "cluster/cluster_client.h"
#include "feedline/environment.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

// A dispatcher's objects are freed on other threads than made them, so at tcmalloc's default of
// 32 MiB these caches fill up over hours, and look like a leak.
constexpr size_t kDispatcherThreadCacheBytes = size_t{2} << 20U;

struct UpCommand {
  DispatcherConfig dispatcher;
  // Each worker's config, but for the dispatcher's address.
  WorkerConfig worker;
  int workers = 1;
};

struct WorkerCommand {
  WorkerConfig config;
  std::string dispatcher_address_file;
};

void AnnounceReady(const Server& server) {
  const std::string url = server.HttpUrl();
  ABSL_LOG_IF(INFO, !url.empty()) << "Serving HTTP at " << url;
  AnnounceListening(server.BoundAddress());
}

absl::Status Serve(Server& server, const std::function<void()>& on_started) {
  FL_RETURN_IF_ERROR(server.Start());
  if (on_started) on_started();
  AnnounceReady(server);
  return server.Join();
}

absl::Status RunDispatcher(const DispatcherConfig& config, const std::stop_token& stop) {
  return ServeDispatcher(config, stop);
}

absl::Status RunWorker(const WorkerCommand& command, const std::stop_token& stop) {
  WorkerConfig config = command.config;
  if (!command.dispatcher_address_file.empty()) {
    FL_ASSIGN_OR_RETURN(const HostPort dispatcher,
                        AwaitDispatcher({.dispatcher_address_file = command.dispatcher_address_file,
                                         .security = config.security},
                                        stop));
    config.dispatcher_address = dispatcher.ToString();
  }
  return ServeWorker(config, stop);
}

// Each may take a moment, so they stop side by side.
void DrainAll(const std::vector<std::unique_ptr<WorkerServer>>& workers) {
  std::vector<std::jthread> stopping;
  stopping.reserve(workers.size());
  for (const auto& worker : workers) stopping.emplace_back([&worker] { worker->Drain(); });
}

absl::Status RunUp(const UpCommand& command, const std::stop_token& stop) {
  WorkerConfig config = command.worker;
  if (!config.worker_address.empty() && !absl::StrContains(config.worker_address, "%port%")) {
    return absl::InvalidArgumentError(
        absl::StrCat("worker_address is '", config.worker_address,
                     "', but each worker takes a free port. Write it as HOST:%port%."));
  }
  CopyServerFlags(command.dispatcher, config);
  // Without a journal every epoch ends with the dispatcher, so a drain would save nothing.
  if (command.dispatcher.work_dir.empty())
    config.drain_timeout_ms = config.drain_timeout_ms.value_or(0);
  // By default they share all the cores, so that a busy worker can use an idle one's.
  if (config.num_cpus > 0)
    config.num_cpus = std::max(1, config.num_cpus / std::max(command.workers, 1));
  DispatcherConfig dispatcher_config = command.dispatcher;
  dispatcher_config.memory_limit = 0;

  FL_ASSIGN_OR_RETURN(const auto dispatcher, NewDispatcherServer(dispatcher_config));
  FL_RETURN_IF_ERROR(dispatcher->Start());
  config.dispatcher_address = dispatcher->BoundAddress();
  std::vector<std::unique_ptr<WorkerServer>> workers;
  const Environment environment{.workers_sharing_memory = command.workers};
  for (int i = 0; i < command.workers && !stop.stop_requested(); ++i) {
    FL_ASSIGN_OR_RETURN(workers.emplace_back(), NewWorkerServer(config, environment));
    FL_RETURN_IF_ERROR(workers.back()->Start());
  }
  const std::stop_callback on_stop(stop, [&] {
    DrainAll(workers);
    dispatcher->Stop();
  });
  if (!stop.stop_requested()) AnnounceReady(*dispatcher);
  return dispatcher->Join();
}

}  // namespace

void AnnounceListening(const std::string& address) {
  std::cout << "listening on " << address << '\n' << std::flush;
}

absl::Status ServeDispatcher(const DispatcherConfig& config, const std::stop_token& stop,
                             const std::function<void()>& on_started) {
  MallocExtension::instance()->SetNumericProperty("tcmalloc.max_total_thread_cache_bytes",
                                                  kDispatcherThreadCacheBytes);
  FL_ASSIGN_OR_RETURN(const auto server, NewDispatcherServer(config));
  const std::stop_callback on_stop(stop, [&server] { server->Stop(); });
  return Serve(*server, on_started);
}

absl::Status ServeWorker(const WorkerConfig& config, const std::stop_token& stop,
                         const std::function<void()>& on_started) {
  FL_ASSIGN_OR_RETURN(const auto server, NewWorkerServer(config));
  const std::stop_callback on_stop(stop, [&server] { server->Drain(); });
  return Serve(*server, on_started);
}

void CopyServerFlags(const DispatcherConfig& dispatcher, WorkerConfig& worker) {
  worker.host = dispatcher.host;
  worker.protocol = dispatcher.protocol;
  worker.op_library = dispatcher.op_library;
  worker.loops = dispatcher.loops;
  worker.memory_limit = dispatcher.memory_limit;
  worker.security = dispatcher.security;
}

void AddServeCommands(CLI::App& app, Command& chosen) {
  const std::string queues =
      "Most bytes of elements to queue; also sets tf.data's autotuning budget";

  CLI::App& dispatcher_command =
      *app.add_subcommand("dispatcher", "Run a dispatcher, which trainers connect to");
  auto& dispatcher =
      RunWhenNamed(dispatcher_command, chosen, RunDispatcher, /*runs_until_signalled=*/true);
  AddServerFlags(dispatcher_command, dispatcher, "127.0.0.1",
                 "Most bytes of registered datasets to hold");
  AddDispatcherFlags(dispatcher_command, dispatcher);
  dispatcher_command.footer("Example: feedline dispatcher --port=5050");

  CLI::App& worker_command =
      *app.add_subcommand("worker", "Run a worker, which runs input pipelines");
  auto& worker = RunWhenNamed(worker_command, chosen, RunWorker, /*runs_until_signalled=*/true);
  AddDispatcherAddressFlags(worker_command, "--dispatcher_address",
                            worker.config.dispatcher_address, worker.dispatcher_address_file);
  AddServerFlags(worker_command, worker.config, "the interface that reaches the dispatcher",
                 queues);
  AddWorkerFlags(worker_command, worker.config);
  worker_command.footer("Example: feedline worker --dispatcher_address=localhost:5050");

  CLI::App& up_command =
      *app.add_subcommand("up", "Run a dispatcher and its workers in one process");
  auto& up = RunWhenNamed(up_command, chosen, RunUp, /*runs_until_signalled=*/true);
  up.dispatcher.http_port = 0;
  FlagSet(up_command, "Server").Integer("--workers", up.workers, "How many workers [1]", 0, 1024);
  AddServerFlags(up_command, up.dispatcher, "127.0.0.1",
                 absl::StrCat(queues, ", for all workers together"));
  AddDispatcherFlags(up_command, up.dispatcher);
  AddWorkerFlags(up_command, up.worker);
  up_command.get_option("--num_cpus")
      ->description("Cores to divide among the workers [they share all]");
}

}  // namespace feedline
