feedline_library(feedline_units LINKS feedline_wire absl::crc32c absl::function_ref absl::inlined_vector absl::statusor absl::time)
