// `feedline list`, `remove` and `cancel-snapshot`: what a dispatcher keeps, and freeing it.

#include <filesystem>
#include <string>

#include "absl/strings/match.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "cli/server_flags.h"
#include "client/catalog.h"
#include "client/snapshot_client.h"
#include "reactor/macros.h"
#include "reactor/rpc/codec.h"
#include "services/admin/status_text.h"

namespace feedline {
namespace {

struct CatalogCommand {
  ClientConfig client{.connect_timeout = absl::Seconds(5)};
  bool json = false;
  std::string dataset;
  std::string job;
  bool force = false;
  std::string snapshot;
};

absl::Status RunList(const CatalogCommand& command, const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const wire::Catalog catalog, ListCatalog(command.client, stop));
  return PrintUnlessPipeIsClosed(command.json ? ToJson(catalog, /*indented=*/true)
                                              : CatalogAsText(catalog));
}

absl::Status RunRemove(const CatalogCommand& command, const std::stop_token& stop) {
  return RemoveFromCatalog(command.client, command.dataset, command.job, command.force, stop);
}

absl::Status RunCancelSnapshot(const CatalogCommand& command, const std::stop_token& stop) {
  const ClientConfig& config = command.client;
  FL_ASSIGN_OR_RETURN(
      const auto client,
      SnapshotClient::Connect(config.dispatcher_address, config.security, config.connect_timeout));
  std::string path = command.snapshot;
  // As feedline.save writes it.
  if (!absl::StrContains(path, "://")) {
    std::error_code ignored;
    path = (std::filesystem::absolute(path, ignored) / "").lexically_normal().parent_path();
  }
  return client->Cancel(path, stop);
}

void AddDispatcherArgument(CLI::App& command, ClientConfig& client) {
  FlagSet(command, "Dispatcher")
      .Text("address", "HOST:PORT", client.dispatcher_address, "The dispatcher")
      ->required();
  AddSecurityFlags(command, client.security, /*server=*/false);
}

}  // namespace

void AddListCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("list", "List a dispatcher's datasets and jobs");
  auto& settings = RunWhenNamed(command, chosen, RunList);
  FlagSet(command, "List").Switch("--json", settings.json, "Print them as JSON");
  AddDispatcherArgument(command, settings.client);
  command.footer("Example: feedline list localhost:5050");
}

void AddRemoveCommand(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("remove", "Remove a dataset or a job from a dispatcher");
  auto& settings = RunWhenNamed(command, chosen, RunRemove);
  FlagSet flags(command, "Remove");
  flags.Add("--dataset", "ID", settings.dataset, ParseNonEmpty,
            "The dataset to remove; with --job, the dataset of that job");
  flags.Add("--job", "NAME", settings.job, ParseNonEmpty, "The job to remove");
  flags.Switch("--force", settings.force, "Remove it even if it is in use");
  AddDispatcherArgument(command, settings.client);
  command.parse_complete_callback([&settings] {
    if (settings.dataset.empty() && settings.job.empty())
      throw CLI::ValidationError("Say what to remove, with --dataset or --job.");
  });
  command.footer("Example: feedline remove localhost:5050 --job=train");
}

void AddCancelSnapshotCommand(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("cancel-snapshot", "Stop a snapshot that is being written");
  auto& settings = RunWhenNamed(command, chosen, RunCancelSnapshot);
  AddDispatcherArgument(command, settings.client);
  FlagSet(command, "Snapshot")
      .Add("path", "PATH", settings.snapshot, ParseNonEmpty, "Its folder")
      ->required();
  command.footer("Example: feedline cancel-snapshot localhost:5050 /data/snapshots/train");
}

}  // namespace feedline
