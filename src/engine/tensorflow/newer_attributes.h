#pragma once

#include <array>
#include <string_view>

namespace feedline {

// An attribute that a later TensorFlow has added to an op of this one. Its default keeps the old
// behaviour, and graphs spell defaults out.
struct NewerAttribute {
  std::string_view op;
  std::string_view name;
  // As SummarizeAttrValue writes it.
  std::string_view default_value;
};

// The attributes that were added up to TensorFlow 2.22.1, except those of ops that run only on a
// TPU. Under a newer trainer, test/python/scenarios/test_newer_trainers.py names any that are
// missing.
inline constexpr auto kNewerAttributes = std::to_array<NewerAttribute>({
    {"BatchFunction", "enable_batching_task_lazy_cancellation", "false"},
    {"BatchFunction", "enable_priority_aware_batch_scheduler", "false"},
    {"BatchFunction", "enable_priority_aware_batch_scheduler_resplit", "false"},
    {"BatchFunction", "num_warmup_batch_threads", "0"},
    {"BatchFunction", "per_criticality_batch_timeout_micros", "[]"},
    {"TensorListGetItem", "Tshape", "DT_INT32"},
    {"XlaCallModule", "use_shardy_partitioner", "false"},
});

}  // namespace feedline
