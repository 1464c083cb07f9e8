#include <iostream>
#include <string_view>

#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "services/profiler/profile_client.h"

namespace feedline {
namespace {

absl::Status RunProfile(const ProfileOrder& order, const std::stop_token& stop) {
  const auto tell = [](std::string_view line) { std::cout << line << '\n' << std::flush; };
  return SaveProfile(order, stop, tell);
}

}  // namespace

void AddProfileCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("profile", "Record a trace for XProf and Perfetto");
  ProfileOrder& order = RunWhenNamed(command, chosen, RunProfile);
  command.add_option("address", order.addresses, "The dispatchers and workers to record")
      ->type_name("HOST:PORT")
      ->required();
  FlagSet flags(command, "Capture");
  flags.Time("--duration", order.duration, "How long to record [2s]", absl::Milliseconds(1),
             methods::kMaxProfileTime);
  flags.Text("--logdir", "PATH", order.logdir, "The folder to save into [feedline-profile]");
  flags.Integer("--host_tracer_level", order.tracer_level,
                "TensorFlow's events: 0 for none, 2 for tf.data's iterators, 3 for every op [2]", 0,
                methods::kMaxTracerLevel);
  AddSecurityFlags(command, order.security, /*server=*/false);
  command.footer("Example: feedline profile localhost:5050 --duration=5s");
  command.parse_complete_callback([&order] {
    if (order.logdir.empty()) throw CLI::ValidationError("--logdir is empty, but must be a path.");
    // TensorFlow's client takes them as one list.
    order.addresses = ParseList(absl::StrJoin(order.addresses, ","));
    if (order.addresses.empty())
      throw CLI::ValidationError("The address is empty. Give HOST:PORT.");
  });
}

}  // namespace feedline
