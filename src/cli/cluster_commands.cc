// `feedline register` and `feedline cluster-spec`: the rendezvous, for shell scripts.

#include <iostream>
#include <optional>

#include "cli/commands.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "cluster/cluster_client.h"
#include "cluster/cluster_json.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

struct RegisterCommand {
  RendezvousOptions rendezvous;
  ClusterTaskId task;
  std::string address;
};

struct ClusterSpecCommand {
  RendezvousOptions rendezvous;
  std::vector<std::pair<std::string, int64_t>> expected;
  int64_t min_generation = 0;
  bool show_generation = false;
  std::optional<std::string> job;
  int64_t task = 0;
};

absl::Status PrintAnswer(const absl::StatusOr<std::string>& line, const std::stop_token& stop) {
  if (line.ok()) {
    std::cout << *line << '\n' << std::flush;
    return std::cout ? absl::OkStatus() : absl::DataLossError("Cannot write to standard output.");
  }
  return stop.stop_requested() ? absl::CancelledError("Interrupted before the answer came.")
                               : line.status();
}

absl::Status RunRegister(const RegisterCommand& command, const std::stop_token& stop) {
  return PrintAnswer(RegisterClusterTask(command.rendezvous, command.task, command.address, stop),
                     stop);
}

absl::StatusOr<std::string> DescribeCluster(const ClusterSpecCommand& command,
                                            const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const ClusterView view, AwaitClusterSpec(command.rendezvous, command.expected,
                                                               command.min_generation, stop));
  const auto generation = command.show_generation ? std::optional(view.generation) : std::nullopt;
  if (!command.job) return FormatClusterSpec(view.spec, generation);
  return FormatTfConfig(view.spec, {*command.job, command.task}, generation);
}

absl::Status RunClusterSpec(const ClusterSpecCommand& command, const std::stop_token& stop) {
  return PrintAnswer(DescribeCluster(command, stop), stop);
}

void AddRendezvousFlags(CLI::App& command, RendezvousOptions& options) {
  AddDispatcherAddressFlags(command, "dispatcher,--dispatcher_address", options.dispatcher_address,
                            options.dispatcher_address_file);
  options.timeout = absl::Minutes(15);
  FlagSet(command, "Dispatcher")
      .Time("--timeout", options.timeout, "How long to wait in all [15m]", absl::ZeroDuration(),
            absl::InfiniteDuration());
  AddSecurityFlags(command, options.security, /*server=*/false);
}

}  // namespace

void AddRegisterCommand(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("register", "Tell the dispatcher a task's address, and print it");
  auto& settings = RunWhenNamed(command, chosen, RunRegister);
  FlagSet flags(command, "Task");
  flags.Text("--tf_job", "JOB", settings.task.job, "The task's job")->required();
  flags.Integer("--tf_task", settings.task.index, "Its index in that job")->required();
  flags.Add("--address", "HOST:PORT", settings.address, ParseNonEmpty,
            "What other tasks dial [a free port on the interface that reaches the dispatcher]");
  AddRendezvousFlags(command, settings.rendezvous);
  command.footer("Example: feedline register localhost:5050 --tf_job=worker --tf_task=0");
}

void AddClusterSpecCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand(
      "cluster-spec", "Wait for registered tasks, and print their addresses or a TF_CONFIG");
  auto& settings = RunWhenNamed(command, chosen, RunClusterSpec);
  FlagSet flags(command, "Cluster");
  flags.Add("--expect", "JOB=N,...", settings.expected, ParseCounts,
            "Wait for these tasks, and list only them [all that have registered]");
  flags.Integer("--min_generation", settings.min_generation,
                "Wait until there have been this many replacements [0]", 0);
  flags.Switch("--show_generation", settings.show_generation,
               R"(Print an object with "cluster" and "generation")");
  CLI::Option* job = flags.Text("--tf_job", "JOB", settings.job, "Print a TF_CONFIG for this job");
  flags.Integer("--tf_task", settings.task, "And for this index in it [0]")->needs(job);
  AddRendezvousFlags(command, settings.rendezvous);
  command.footer("Example: feedline cluster-spec localhost:5050 --expect=worker=2,ps=1");
}

}  // namespace feedline
