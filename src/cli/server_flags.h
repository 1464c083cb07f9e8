#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "feedline/dispatcher.h"
#include "feedline/worker.h"

// Groups of flags that several commands share. What they set must outlive the parsing.
namespace feedline {

void AddSecurityFlags(CLI::App& command, Security& security, bool server);

// Adds the flags that both servers have, for a DispatcherConfig or a WorkerConfig. The last two
// arguments are text for the help.
template <typename Config>
void AddServerFlags(CLI::App& command, Config& config, const std::string& default_host,
                    const std::string& memory_help);

// Adds the dispatcher's own flags. Call it after AddServerFlags.
void AddDispatcherFlags(CLI::App& command, DispatcherConfig& config);

// Requires either the flag called `names` or --dispatcher_address_file.
void AddDispatcherAddressFlags(CLI::App& command, const std::string& names, std::string& address,
                               std::string& address_file);

void AddWorkerFlags(CLI::App& command, WorkerConfig& config);

}  // namespace feedline
