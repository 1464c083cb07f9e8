#pragma once

#include <string>

#include "feedline/wire/status.pb.h"

namespace feedline {

// Says in a few words what matters most in a status that is otherwise complete.
std::string ChooseHeadline(const wire::ClusterStatus& status);

}  // namespace feedline
