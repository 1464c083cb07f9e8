#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Formats numbers, and text that came from users, for people to read.
namespace feedline {

// Such as "1.5 MiB".
std::string FormatBytes(double bytes);

// Such as "0.25", "812" or "12.3k".
std::string FormatCount(double count);

// Valid UTF-8 on one line, with no control characters. Longer text is cut, and ends in "...".
std::string Printable(std::string_view text, size_t max_bytes);

// The same for a name or a path. Those often differ only at the end, so the middle is cut.
std::string PrintableName(std::string_view name, size_t max_bytes);

}  // namespace feedline
