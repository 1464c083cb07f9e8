#pragma once

#include <memory>
#include <string>

namespace feedline {

// Takes a serialized WorkerReport as it came from a worker, and returns one that is safe to add up
// and to show: its numbers are finite and in range, and its text is short and printable. Null if
// `report` is null or does not parse.
std::shared_ptr<const std::string> SanitizeReport(std::shared_ptr<const std::string> report);

}  // namespace feedline
