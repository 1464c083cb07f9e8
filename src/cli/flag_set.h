#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "cli/flag_values.h"

namespace feedline {

// Binds one command's flags to the fields that they set. If a flag is repeated, the last one
// counts.
class FlagSet {
 public:
  static constexpr int64_t kMaxSize = int64_t{1} << 50U;

  // Flags added from now on are listed under `heading`.
  FlagSet(CLI::App& command, std::string heading)
      : command_(command), heading_(std::move(heading)) {}

  // `parse` maps the text to an absl::StatusOr of the field's value.
  template <typename Field, typename Parser>
  CLI::Option* Add(const std::string& name, const char* placeholder, Field& field,
                   const Parser& parse, const std::string& help) {
    const auto assign = [&field](auto value) { field = static_cast<Field>(std::move(value)); };
    return AddAction(name, placeholder, parse, assign, help);
  }

  // Adds a flag whose parsed value is stored by calling `assign`.
  template <typename Parser, typename Assign>
  CLI::Option* AddAction(const std::string& name, const char* placeholder, const Parser& parse,
                         const Assign& assign, const std::string& help) {
    const auto store = [assign, parse, name](const std::string& text) {
      // After "--name=", as an unset shell variable leaves it, CLI11 takes the next flag for the
      // value.
      if (text.starts_with("--")) {
        throw CLI::ValidationError(absl::StrCat(name, " needs a value, but is followed by '",
                                                absl::Utf8SafeCEscape(text), "'."));
      }
      auto value = parse(text);
      if (!value.ok()) {
        throw CLI::ValidationError(absl::StrCat(name, " is '", absl::Utf8SafeCEscape(text),
                                                "', but must be ", value.status().message(), "."));
      }
      assign(*std::move(value));
    };
    return command_.add_option_function<std::string>(name, store, help)
        ->type_name(placeholder)
        ->group(heading_)
        ->take_last();
  }

  template <typename Int>
  CLI::Option* Integer(const std::string& name, Int& field, const std::string& help,
                       int64_t min = std::numeric_limits<Int>::min(),
                       int64_t max = std::numeric_limits<Int>::max()) {
    return Add(
        name, "N", field, [=](std::string_view text) { return ParseInteger(text, min, max); },
        help);
  }

  CLI::Option* Size(const std::string& name, int64_t& field, const std::string& help,
                    int64_t max = kMaxSize) {
    return Add(
        name, "SIZE", field, [=](std::string_view text) { return ParseSize(text, max); }, help);
  }

  // `field` is a duration, or an optional one.
  template <typename Field>
  CLI::Option* Time(const std::string& name, Field& field, const std::string& help,
                    absl::Duration min, absl::Duration max) {
    return Add(
        name, "TIME", field, [=](std::string_view text) { return ParseTime(text, min, max); },
        help);
  }

  // `field` is a string, or an optional one.
  template <typename Field>
  CLI::Option* Text(const std::string& name, const char* placeholder, Field& field,
                    const std::string& help) {
    const auto trim = [](std::string_view text) -> absl::StatusOr<std::string_view> {
      return absl::StripAsciiWhitespace(text);
    };
    return Add(name, placeholder, field, trim, help);
  }

  // Adds a flag whose value is a name in which letter case is ignored.
  CLI::Option* Keyword(const std::string& name, std::string& field, const std::string& help) {
    return Text(name, "NAME", field, help)->transform(CLI::ignore_case);
  }

  CLI::Option* List(const std::string& name, std::vector<std::string>& field,
                    const std::string& help) {
    const auto split = [](std::string_view text) -> absl::StatusOr<std::vector<std::string>> {
      return ParseList(text);
    };
    return Add(name, "A,B,...", field, split, help);
  }

  // The field becomes the index of the chosen name. The arguments are those of ParseChoice.
  template <typename Field>
  CLI::Option* Choice(const std::string& name, Field& field, const std::vector<std::string>& names,
                      const std::string& help, std::string_view optional_prefix = "") {
    return Add(
        name, "NAME", field,
        [=](std::string_view text) { return ParseChoice(text, names, optional_prefix); }, help);
  }

  // Takes --name, --name=true and --name=false.
  CLI::Option* Switch(const std::string& name, bool& field, const std::string& help) {
    return Add(name, "", field, ParseBool, help)->expected(0)->take_last();
  }

 private:
  CLI::App& command_;
  const std::string heading_;
};

}  // namespace feedline
