feedline_library(feedline_client LINKS feedline_transfer absl::btree)
