#include "loadtest/reports/html_report.h"

#include "absl/strings/str_replace.h"
#include "loadtest/reports/json_report.h"
#include "loadtest/reports/page_files.h"

namespace feedline {

std::string FormatHtml(const LoadResult& result, const LoadVerdict& verdict) {
  // In JSON this character can only be in a string. Without it no text can end the script element.
  const std::string json = absl::StrReplaceAll(FormatJson(result, verdict), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(reports_page::kHtml, {{"/*STYLE*/", reports_page::kCss},
                                                   {"/*RESULT*/", json},
                                                   {"/*SCRIPT*/", reports_page::kScript}});
}

}  // namespace feedline
