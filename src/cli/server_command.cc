// `feedline server`: one command line for every task of a cluster.

#include <chrono>
#include <cstdlib>
#include <future>
#include <latch>
#include <optional>
#include <thread>

#include "absl/log/absl_log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "cli/flag_set.h"
#include "cli/serve_commands.h"
#include "cli/server_flags.h"
#include "cluster/cluster_client.h"
#include "cluster/cluster_files.h"
#include "engine/errors.h"
#include "feedline/engine.h"
#include "reactor/macros.h"
#include "services/cluster/tensorflow_server.h"
#include "services/common/settings.h"

namespace feedline {
namespace {

constexpr int kMaxDevices = 1024;

struct ServerFlags {
  std::optional<std::string> jobs;
  std::optional<std::string> cluster_file;
  std::optional<std::string> job;
  std::optional<int64_t> task;
  int num_gpus = 0;
  // Also has the settings that all roles share.
  DispatcherConfig dispatcher;
  WorkerConfig worker;
};

absl::StatusOr<TfConfig> ReadCluster(const ServerFlags& flags) {
  const auto from = [](std::string_view source, const absl::StatusOr<TfConfig>& config) {
    return config.ok() ? config : Explained(config.status(), source);
  };
  if (flags.jobs) {
    absl::StatusOr<ClusterSpec> spec = ParseTfJobs(*flags.jobs);
    return spec.ok() ? TfConfig{*std::move(spec)} : from("--tf_jobs", spec.status());
  }
  if (flags.cluster_file) {
    return from(absl::StrCat("--cluster_file '", *flags.cluster_file, "'"),
                ReadClusterFile(*flags.cluster_file));
  }
  if (const char* text = std::getenv("TF_CONFIG"); text != nullptr && *text != '\0')
    return from("TF_CONFIG", ParseTfConfig(text));
  return absl::InvalidArgumentError("Give the cluster in --tf_jobs, --cluster_file or TF_CONFIG.");
}

absl::Status CheckRole(const ServerFlags& flags, const TfConfig& role) {
  const std::string& job = role.task.job;
  const auto refuse = [&job](const auto&... fault) {
    return absl::InvalidArgumentError(absl::StrCat("The job '", job, "' ", fault...));
  };
  if (job == kDataWorkerJob && !role.cluster.contains(kDispatcherJob))
    return refuse("needs a dispatcher, and the cluster has none. Add the job 'dispatcher'.");
  if (IsFeedlineJob(job)) {
    return flags.num_gpus == 0
               ? absl::OkStatus()
               : refuse("uses no GPU, but --num_gpus is ", flags.num_gpus, ". Leave that out.");
  }
  const Security& security = flags.dispatcher.security;
  if (security != Security{.allow_from = security.allow_from}) {
    return refuse(
        "runs TensorFlow's own server, which has neither TLS nor a token. Leave out those flags "
        "for it, and give it --allow_from.");
  }
  if (flags.worker.num_cpus > kMaxDevices) {
    return refuse("has a device for each of --num_cpus, which is ", flags.worker.num_cpus,
                  ". Give at most ", kMaxDevices, ".");
  }
  return absl::OkStatus();
}

// The result's task is in its cluster.
absl::StatusOr<TfConfig> ChooseRole(const ServerFlags& flags) {
  FL_ASSIGN_OR_RETURN(TfConfig role, ReadCluster(flags));
  // An index means nothing in another job.
  if (flags.job && !role.task.job.empty() && !absl::EqualsIgnoreCase(*flags.job, role.task.job))
    role.task.index = 0;
  role.task = {flags.job.value_or(role.task.job), flags.task.value_or(role.task.index)};
  if (role.task.job.empty())
    return absl::InvalidArgumentError("Name this task's job with --tf_job.");
  FL_ASSIGN_OR_RETURN(role.task, FindTask(role.cluster, role.task));
  FL_RETURN_IF_ERROR(CheckRole(flags, role));
  return role;
}

// The narrowest address that serves those who dial `host`.
absl::StatusOr<std::string> ListeningHostFor(const ClusterTaskId& task, const std::string& host) {
  if (IsLoopbackName(host)) return host;
  absl::StatusOr<std::string> ip = ResolveHost(host);
  if (!ip.ok() || !CheckBindable({*ip, 0}).ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The cluster puts ", task.ToString(), " on ", host,
        ", which is not an address of this machine",
        ip.ok() ? "" : absl::StrCat(": ", ip.status().message()),
        ". Check --tf_job and --tf_task. If something forwards that address here, set --host."));
  }
  if (!IsLoopback(*ip)) return ip;
  // A machine's own name often resolves to loopback here, and to its real address elsewhere.
  ABSL_LOG(INFO) << "Listening on every interface, since this task's host " << host
                 << " resolves to loopback here. To choose one, set --host.";
  return "0.0.0.0";
}

void LogPeers(const TfConfig& role) {
  constexpr size_t kMostShown = 64;
  ABSL_LOG(INFO) << "This is " << role.task.ToString()
                 << (IsFeedlineJob(role.task.job) ? "" : ", a TensorFlow server");
  // A worker that is meant for Feedline would otherwise start, and the trainers wait for it.
  ABSL_LOG_IF(WARNING,
              role.cluster.contains(kDispatcherJob) && !role.cluster.contains(kDataWorkerJob))
      << "The cluster has a dispatcher, but no job 'data_worker', which is the only name for "
         "Feedline's workers. Trainers will wait until one starts.";
  for (const auto& [job, addresses] : role.cluster) {
    const auto shown = absl::MakeConstSpan(addresses).subspan(0, kMostShown);
    ABSL_LOG(INFO) << "Peers in job " << job << ": " << absl::StrJoin(shown, ", ")
                   << (shown.size() < addresses.size()
                           ? absl::StrCat(", and ", addresses.size() - shown.size(), " more")
                           : "");
  }
}

// Tells the rendezvous that this task is up. If the dispatcher is not, the thread goes on trying.
std::jthread JoinRendezvous(const TfConfig& role, const Security& security) {
  const auto dispatcher = role.cluster.find(kDispatcherJob);
  if (dispatcher == role.cluster.end()) return {};
  std::packaged_task<void(std::stop_token)> join(
      [role, options = RendezvousOptions{.dispatcher_address = dispatcher->second.front(),
                                         .security = security}](const std::stop_token& stop) {
        const std::string& address = role.cluster.at(role.task.job)[role.task.index];
        const absl::Status status = RegisterClusterTask(options, role.task, address, stop).status();
        ABSL_LOG_IF(WARNING, !status.ok() && !stop.stop_requested())
            << "This task serves, but 'feedline cluster-spec' will not list it. "
            << status.message();
      });
  const std::future<void> joined = join.get_future();
  std::jthread thread(std::move(join));
  joined.wait_for(std::chrono::seconds(1));
  return thread;
}

absl::Status ServeTensorFlow(const ServerFlags& flags, const TfConfig& role,
                             const HostPort& address, const std::stop_token& stop,
                             const std::function<void()>& on_started) {
  FL_RETURN_IF_ERROR(LoadOpLibraries(*NewDefaultEngine(), flags.dispatcher.op_library));
  FL_ASSIGN_OR_RETURN(const std::string bound,
                      StartTensorFlowServer({.cluster = role.cluster,
                                             .task = role.task,
                                             .address = address,
                                             .cpu_devices = std::max(flags.worker.num_cpus, 1),
                                             .gpu_devices = flags.num_gpus,
                                             .allow_from = flags.dispatcher.security.allow_from}));
  ABSL_LOG_IF(WARNING, flags.dispatcher.http_port.has_value())
      << "--http_port has no effect on TensorFlow's own server";
  on_started();
  AnnounceListening(bound);
  std::latch stopped(1);
  const std::stop_callback on_stop(stop, [&stopped] { stopped.count_down(); });
  stopped.wait();
  return absl::OkStatus();
}

absl::Status ServeRole(const ServerFlags& flags, const TfConfig& role,
                       const std::stop_token& stop) {
  const std::string& own = role.cluster.at(role.task.job)[role.task.index];
  FL_ASSIGN_OR_RETURN(HostPort address, HostPort::Parse(own));
  DispatcherConfig dispatcher = flags.dispatcher;
  if (dispatcher.host.empty()) {
    FL_ASSIGN_OR_RETURN(dispatcher.host, ListeningHostFor(role.task, address.host));
  }
  address.host = dispatcher.host;
  LogPeers(role);
  std::jthread joining;
  const auto join = [&] { joining = JoinRendezvous(role, dispatcher.security); };

  if (role.task.job == kDispatcherJob) {
    dispatcher.port = address.port;
    if (const auto workers = role.cluster.find(kDataWorkerJob); workers != role.cluster.end())
      dispatcher.worker_addresses = workers->second;
    return ServeDispatcher(dispatcher, stop, join);
  }
  if (role.task.job == kDataWorkerJob) {
    WorkerConfig worker = flags.worker;
    CopyServerFlags(dispatcher, worker);
    worker.port = address.port;
    worker.http_port = dispatcher.http_port;
    worker.worker_address = own;
    worker.dispatcher_address = role.cluster.find(kDispatcherJob)->second.front();
    return ServeWorker(worker, stop, join);
  }
  return ServeTensorFlow(flags, role, address, stop, join);
}

void AddRoleFlags(CLI::App& command, ServerFlags& server) {
  FlagSet flags(command, "Cluster (by default, from TF_CONFIG)");
  CLI::Option* jobs = flags.Text("--tf_jobs", "SPEC", server.jobs,
                                 "Every task, as JOB|HOST:PORT;HOST:PORT,JOB|HOST:PORT");
  flags
      .Text("--cluster_file", "PATH", server.cluster_file,
            "The same in JSON: a TF_CONFIG, or a map from jobs to lists of addresses")
      ->excludes(jobs);
  flags.Text("--tf_job", "JOB", server.job,
             "This task's job: dispatcher, data_worker, or any other for TensorFlow's own server");
  flags.Integer("--tf_task", server.task, "This task's index in its job [0]", INT64_MIN, INT64_MAX);
  flags.Integer("--num_cpus", server.worker.num_cpus,
                "A data worker's cores [all], or the CPU devices of TensorFlow's server [1]", 0,
                65536);
  flags.Integer("--num_gpus", server.num_gpus, "The GPU devices of TensorFlow's server [0]", 0,
                kMaxDevices);
}

}  // namespace

void AddServerCommand(CLI::App& app, Command& chosen) {
  const auto flags = std::make_shared<ServerFlags>();
  CLI::App& command = *app.add_subcommand("server", "Run one task of a cluster, whatever its job");
  AddServerFlags(command, flags->dispatcher, "the task's host",
                 "Most bytes of a data worker's elements, or of a dispatcher's datasets");
  AddDispatcherFlags(command, flags->dispatcher);
  AddWorkerFlags(command, flags->worker);
  // The cluster settles the addresses, and --num_cpus means more here.
  for (const char* name :
       {"--port_range", "--port", "--worker_address", "--worker_addresses", "--num_cpus"})
    command.remove_option(command.get_option(name));
  AddRoleFlags(command, *flags);
  command.footer(
      "Example: feedline server --tf_job=data_worker --tf_task=1\n"
      "--tf_jobs='dispatcher|a:5050,data_worker|b:5051;c:5051,ps|d:2222'");
  command.callback([flags, &chosen] {
    const absl::StatusOr<TfConfig> role = ChooseRole(*flags);
    if (!role.ok()) throw CLI::ValidationError(std::string(role.status().message()));
    chosen = {.run = [flags,
                      role](const std::stop_token& stop) { return ServeRole(*flags, *role, stop); },
              .runs_until_signalled = true};
  });
}

}  // namespace feedline
