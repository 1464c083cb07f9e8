#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace feedline {

// The serialized graph that TensorFlow's client would register for
// `Dataset.from_tensors(payload).repeat()`, with `payload` as a uint8 vector. With a `count` it is
// `Dataset.range(count).map(lambda _: payload)`, which can be sharded. Any tf.data service can run
// either.
std::string RepeatGraph(std::string payload, bool compressed,
                        std::optional<int64_t> count = std::nullopt);

}  // namespace feedline
