#include <iostream>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "engine/synthetic/synthetic_engine.h"
#include "loadtest/load_test.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

template <typename Options>
struct BenchCommand {
  Options options;
  bool json = false;
};

template <auto kMeasure, typename Options>
absl::Status RunBench(const BenchCommand<Options>& bench, const std::stop_token& stop) {
  const auto show_progress = [](std::string_view line) { std::cerr << absl::StrCat(line, "\n"); };
  FL_ASSIGN_OR_RETURN(const auto report, kMeasure(bench.options, stop, show_progress));
  std::cout << (bench.json ? FormatJson(report) : FormatTable(report));
  return absl::OkStatus();
}

}  // namespace

void AddBenchCommand(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("bench", "Load-test a tf.data service, TensorFlow's or Feedline's");
  auto& bench = RunWhenNamed(command, chosen, RunBench<RunLoadTest, LoadTestOptions>);
  LoadTestOptions& options = bench.options;
  FlagSet load(command, "Load");
  load.Text("address,--dispatcher_address", "HOST:PORT", options.dispatcher_address,
            "The service's dispatcher")
      ->required();
  load.Keyword("--transport", options.transport,
               "raw or raw_stream, from a lean client; or unary, stream, shm or auto, "
               "through Feedline's reader [raw, or unary with TLS or a token]");
  load.Integer("--readers", options.readers, "As from this many trainers of one job [16]", 1,
               100'000);
  load.Integer("--connections", options.connections,
               "TCP connections, over all workers [raw: 16, or one for each worker; others: one "
               "from each thread to each worker]",
               0, 100'000);
  load.Integer("--threads", options.threads, "Threads that drive the readers [half of the cores]",
               0, 1024);
  load.Time("--duration", options.duration, "How long to measure [10s]", absl::Milliseconds(10),
            absl::Hours(24 * 7));
  load.Time("--warmup", options.warmup, "How long to read before measuring [1s]",
            absl::ZeroDuration(), absl::Hours(1));
  load.Switch("--json", bench.json, "Print the result as JSON");

  FlagSet data(command, "Data");
  CLI::Option* registered =
      data.Text("--dataset_id", "ID", options.dataset_id,
                "Read this registered dataset, in place of generated elements");
  for (CLI::Option* generated :
       {data.Size("--element_size", options.element_size, "Bytes in each element [8KiB]",
                  SyntheticDataset::kMaxElementBytes),
        data.Add("--compressibility", "FRACTION", options.compressibility, ParseFraction,
                 "The share of each element that is zeros [0]"),
        data.Choice("--compression", options.compression, {"none", "auto"},
                    "auto or none, as in TensorFlow's distribute [auto]"),
        data.Choice("--engine", options.synthetic, {"tensorflow", "synthetic"},
                    "tensorflow, or synthetic, which only Feedline has [tensorflow]"),
        data.Time("--production_time", options.production_time,
                  "Time to make each element, with --engine=synthetic [0]", absl::ZeroDuration(),
                  SyntheticDataset::kMaxProductionTime)}) {
    registered->excludes(generated);
  }
  AddSecurityFlags(command, options.security, /*server=*/false);
  command.footer("Example: feedline bench localhost:5050 --readers=100 --element_size=1MB");
  command.parse_complete_callback([&options] {
    if (options.production_time > absl::ZeroDuration() && !options.synthetic)
      throw CLI::ValidationError("--production_time needs --engine=synthetic.");
  });
}

void AddBenchDispatcherCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand(
      "bench-dispatcher",
      "Load-test a dispatcher that has no workers, with light workers and trainers");
  auto& bench = RunWhenNamed(command, chosen, RunBench<LoadDispatcher, DispatcherLoad>);
  DispatcherLoad& load = bench.options;
  FlagSet flags(command, "Load");
  flags
      .Text("address,--dispatcher_address", "HOST:PORT", load.dispatcher_address, "The dispatcher")
      ->required();
  flags.Integer("--workers", load.workers, "Light workers, each with a port of its own [100]", 1,
                20'000);
  flags.Integer("--trainers", load.trainers, "Light trainers, which share one epoch [100]", 0,
                20'000);
  flags.Integer("--epochs", load.epochs, "Short epochs to run first [5]", 0, 1'000'000'000);
  flags.Integer("--epochs_at_once", load.epochs_at_once, "Jobs that run them side by side [1]", 1,
                10'000);
  flags.Time("--heartbeat_interval", load.heartbeat_interval,
             "Each peer's pause between heartbeats [1s]", absl::Milliseconds(1), absl::Minutes(1));
  flags.Time("--duration", load.duration, "How long to count heartbeats [10s]",
             absl::Milliseconds(10), absl::Hours(24 * 7));
  flags.Switch("--json", bench.json, "Print the result as JSON");
  command.footer(
      "Example: feedline bench-dispatcher localhost:5050 --workers=2000 --trainers=2000");
}

}  // namespace feedline
