// `feedline credentials`: makes a cluster's certificate and token.

#include <filesystem>
#include <iostream>

#include "absl/strings/str_replace.h"
#include "cli/commands.h"
#include "cli/flag_set.h"
#include "reactor/access/credentials_folder.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

absl::Status RunCredentials(const std::string& folder, const std::stop_token& /*stop*/) {
  FL_ASSIGN_OR_RETURN(const bool made, MakeCredentialsFolder(folder));
  std::error_code ignored;
  const std::string path = std::filesystem::absolute(folder, ignored).lexically_normal();
  std::cerr << (made ? "Made a certificate and a token in " : "Keeping the credentials in ") << path
            << ". Every server, command and trainer of the cluster needs that folder, and:\n";
  std::cout << "export " << kCredentialsVariable << "='"
            << absl::StrReplaceAll(path, {{"'", "'\\''"}}) << "'\n";
  return absl::OkStatus();
}

}  // namespace

void AddCredentialsCommand(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("credentials", "Make a certificate and a token for a cluster");
  std::string& folder = RunWhenNamed(command, chosen, RunCredentials);
  FlagSet(command, "Credentials")
      .Add("folder", "PATH", folder, ParseNonEmpty,
           "A new folder. If it holds credentials already, they are kept")
      ->required();
  command.footer("Example: eval \"$(feedline credentials ~/.feedline)\"");
}

}  // namespace feedline
