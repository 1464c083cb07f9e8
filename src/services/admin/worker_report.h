#pragma once

#include <optional>
#include <string>

#include "feedline/wire/status.pb.h"

namespace feedline {

// Takes a serialized WorkerReport as it came from a worker, and returns one that is safe to add up
// and to show: its numbers are finite and in range, and its text is short and printable. Nullopt if
// it does not parse.
std::optional<wire::WorkerReport> ParseReport(const std::string& bytes);

}  // namespace feedline
