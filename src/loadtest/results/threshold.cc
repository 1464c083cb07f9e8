#include "loadtest/results/threshold.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

struct NamedFigure {
  std::string_view name;
  Metric::Unit unit;
  double (*of)(const LoadResult&);
};

double ErrorRate(const LoadResult& result) {
  const int64_t errors = result.measured.final_errors();
  return static_cast<double>(errors) /
         static_cast<double>(std::max<int64_t>(errors + result.measured.elements, 1));
}

constexpr Metric::Unit kPlain = Metric::Unit::kNumber;
constexpr auto kNamedFigures = std::to_array<NamedFigure>({
    {"mean", Metric::Unit::kMilliseconds,
     [](const LoadResult& r) { return absl::ToDoubleMilliseconds(r.measured.latency.Mean()); }},
    {"max", Metric::Unit::kMilliseconds,
     [](const LoadResult& r) {
       return absl::ToDoubleMilliseconds(r.measured.latency.Quantile(1));
     }},
    {"rate", kPlain, [](const LoadResult& r) { return r.measured.rate(); }},
    {"fairness", kPlain, [](const LoadResult& r) { return r.measured.fairness(); }},
    {"error_rate", Metric::Unit::kFraction, ErrorRate},
    {"errors", kPlain,
     [](const LoadResult& r) { return static_cast<double>(r.measured.final_errors()); }},
    {"retries", kPlain,
     [](const LoadResult& r) { return static_cast<double>(r.measured.retries()); }},
    {"unanswered", kPlain,
     [](const LoadResult& r) { return static_cast<double>(r.measured.unanswered); }},
    {"outages", kPlain, [](const LoadResult& r) { return static_cast<double>(r.outages.size()); }},
});

// A time must have its unit, since k6 means milliseconds by a bare number, and our flags seconds.
std::optional<double> ParseBound(std::string_view text, Metric::Unit unit) {
  double value = 0;
  if (unit == Metric::Unit::kMilliseconds) {
    absl::Duration time;
    if (!absl::ParseDuration(absl::StrReplaceAll(text, {{"µ", "u"}}), &time)) return std::nullopt;
    value = absl::ToDoubleMilliseconds(time);
  } else {
    const bool percent = unit == Metric::Unit::kFraction && absl::ConsumeSuffix(&text, "%");
    absl::ConsumeSuffix(&text, "/s");
    if (!absl::SimpleAtod(text, &value)) return std::nullopt;
    if (percent) value /= 100;
  }
  return std::isfinite(value) && value >= 0 ? std::optional(value) : std::nullopt;
}

}  // namespace

absl::StatusOr<Metric> Metric::Named(std::string_view name) {
  std::string names = "p50, p99 or any other percentile";
  for (const NamedFigure& figure : kNamedFigures) {
    if (figure.name == name) return Metric{std::string(name), figure.unit, figure.of};
    absl::StrAppend(&names, ", ", figure.name);
  }
  double percent = 0;
  if (name.starts_with('p') && absl::SimpleAtod(name.substr(1), &percent) && percent > 0 &&
      percent <= 100) {
    return Metric{
        std::string(name), Unit::kMilliseconds, [percent](const LoadResult& result) {
          return absl::ToDoubleMilliseconds(result.measured.latency.Quantile(percent / 100));
        }};
  }
  return absl::InvalidArgumentError(absl::StrCat("a bound on one of ", names));
}

std::string Metric::Format(double value) const {
  if (unit == Unit::kFraction) return absl::StrFormat("%.4g%%", 100 * value);
  return absl::StrCat(value < 1e4 ? absl::StrFormat("%.5g", value) : absl::StrFormat("%.0f", value),
                      unit == Unit::kMilliseconds ? " ms" : "");
}

absl::StatusOr<Threshold> Threshold::Parse(std::string_view text) {
  std::string plain = absl::AsciiStrToLower(text);
  std::erase_if(plain, [](char c) { return absl::ascii_isspace(c) || c == '(' || c == ')'; });
  const size_t sign = plain.find_first_of("<>");
  if (sign == std::string::npos)
    return absl::InvalidArgumentError("a bound such as 'p99<50ms' or 'rate>=1000', in quotes");
  Threshold threshold;
  FL_ASSIGN_OR_RETURN(threshold.metric_, Metric::Named(plain.substr(0, sign)));
  threshold.is_upper_ = plain[sign] == '<';
  std::string_view rest = std::string_view(plain).substr(sign + 1);
  threshold.is_inclusive_ = absl::ConsumePrefix(&rest, "=");
  const std::optional<double> bound = ParseBound(rest, threshold.metric_.unit);
  if (!bound.has_value()) {
    const bool is_time = threshold.metric_.unit == Metric::Unit::kMilliseconds;
    return absl::InvalidArgumentError(absl::StrCat(
        "a bound on ", threshold.metric_.name,
        is_time ? " with a unit, such as 50ms or 2s" : " that is a number, and not below 0"));
  }
  threshold.bound_ = *bound;
  return threshold;
}

Check Threshold::Apply(const LoadResult& result) const {
  Check check{absl::StrCat(metric_.name, is_upper_ ? " <" : " >", is_inclusive_ ? "= " : " ",
                           metric_.Format(bound_))};
  if (metric_.unit == Metric::Unit::kMilliseconds && result.measured.latency.count() == 0) {
    check.found = "no request";
    return check;
  }
  const double value = metric_.of(result);
  check.found = metric_.Format(value);
  check.passed = value == bound_ ? is_inclusive_ : (value < bound_) == is_upper_;
  return check;
}

}  // namespace feedline
