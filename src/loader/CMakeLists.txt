feedline_library(feedline_loader LINKS feedline_transfer absl::btree)
