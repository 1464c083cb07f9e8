#pragma once

#include <string_view>

// The name of the bug that is on, as CMakeLists.txt gives it. Empty means none.
inline std::string_view planted_bug;
