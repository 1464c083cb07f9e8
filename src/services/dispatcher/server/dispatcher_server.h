#pragma once

#include <functional>
#include <memory>

#include "feedline/dispatcher.h"
#include "services/journal/store.h"

namespace feedline {

// Wraps the store of a dispatcher's work_dir, so that a test can inject faults.
using StoreWrapper = std::function<std::unique_ptr<Store>(std::unique_ptr<Store>)>;

// The public NewDispatcherServer, on a disk that a test controls.
absl::StatusOr<std::unique_ptr<DispatcherServer>> NewDispatcherServer(
    DispatcherConfig config, const Environment& environment, const StoreWrapper& wrap_store);

}  // namespace feedline
