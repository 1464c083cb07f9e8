#include "cli/commands.h"

#include <cerrno>
#include <iostream>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace feedline {
namespace {

Command Print(std::string text) {
  return {[text = std::move(text)](const std::stop_token& /*stop*/) {
    std::cout << text;
    return absl::OkStatus();
  }};
}

}  // namespace

absl::Status PrintUnlessPipeIsClosed(const std::string& text) {
  if (std::cout << text << std::flush || errno == EPIPE) return absl::OkStatus();
  return absl::DataLossError("Cannot write to standard output.");
}

absl::StatusOr<Command> ParseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Feedline: a fast replacement for TensorFlow's tf.data service.", "feedline");
  app.option_defaults()->ignore_case();
  app.ignore_case();
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(40);
  app.get_formatter()->right_column_width(60);
  app.set_version_flag("--version", "feedline " FEEDLINE_VERSION " (tf.data service protocol 9)");
  app.footer("Try: feedline up --workers=2 --port=5050");

  Command chosen;
  for (const auto add :
       {AddServeCommands, AddCredentialsCommand, AddHealthCommand, AddServerCommand,
        AddRegisterCommand, AddClusterSpecCommand, AddStatusCommand, AddListCommand,
        AddRemoveCommand, AddCancelSnapshotCommand, AddProfileCommand, AddBenchCommand,
        AddBenchReportCommand, AddBenchDispatcherCommand})
    add(app, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Print(app.help());
  } catch (const CLI::CallForVersion&) {
    return Print(app.version() + "\n");
  } catch (const CLI::ParseError& error) {
    const std::string command =
        app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    return absl::InvalidArgumentError(absl::StrCat(absl::StripSuffix(error.what(), "."),
                                                   ". See 'feedline ", command, "--help'."));
  }
  if (chosen.run) return chosen;
  const auto name = [](std::string* text, const CLI::App* command) {
    *text += command->get_name();
  };
  return absl::InvalidArgumentError(
      absl::StrCat("Name a command: ", absl::StrJoin(app.get_subcommands(nullptr), ", ", name),
                   ". See 'feedline --help'."));
}

}  // namespace feedline
