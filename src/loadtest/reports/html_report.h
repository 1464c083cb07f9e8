#pragma once

#include <string>

#include "loadtest/results/verdict.h"

namespace feedline {

// A page with the result's figures and plots, which loads nothing from elsewhere.
std::string FormatHtml(const LoadResult& result, const LoadVerdict& verdict);

}  // namespace feedline
