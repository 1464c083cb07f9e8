feedline_library(feedline_units LINKS feedline_wire absl::inlined_vector absl::statusor absl::time)
