#include "services/common/text.h"

#include <utf8_validity.h>

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace feedline {
namespace {

std::string Scaled(double value, double step, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  return absl::StrFormat("%.3g%s", value < 0.005 ? 0 : value, *unit);
}

}  // namespace

std::string FormatBytes(double bytes) {
  return Scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"});
}

std::string FormatCount(double count) { return Scaled(count, 1000, {"", "k", "M", "G", "T"}); }

std::string Printable(std::string_view text, size_t max_bytes) {
  std::string shown(text.substr(0, max_bytes));
  for (size_t at = 0; at < shown.size(); ++at) {
    at += utf8_range::SpanStructurallyValid(std::string_view(shown).substr(at));
    if (at < shown.size()) shown[at] = '?';
  }
  std::ranges::replace_if(shown, absl::ascii_iscntrl, ' ');
  // Terminals also obey U+0080 to U+009F.
  for (size_t at = shown.find('\xC2'); at != std::string::npos; at = shown.find('\xC2', at + 1)) {
    if (static_cast<unsigned char>(shown[at + 1]) < 0xA0) shown.replace(at, 2, " ");
  }
  return text.size() > max_bytes ? shown + "..." : shown;
}

std::string PrintableName(std::string_view name, size_t max_bytes) {
  if (name.size() <= max_bytes) return Printable(name, max_bytes);
  const size_t half = max_bytes / 2;
  return Printable(name, half) + Printable(name.substr(name.size() - half), half);
}

}  // namespace feedline
