feedline_library(feedline_transfer
  LINKS feedline_reactor feedline_units Snappy::snappy absl::cord absl::flat_hash_map)
