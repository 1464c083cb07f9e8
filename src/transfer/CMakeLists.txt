feedline_library(feedline_transfer
  SOURCES dataset.cc element_encoder.cc element_spec.cc encoded_element.cc fingerprint.cc frame.cc
          mail_slot.cc parcel.cc shared_loans.cc shared_memory.cc snappy_encoder.cc transports.cc
  LINKS feedline_reactor feedline_wire Snappy::snappy absl::cord absl::flat_hash_map)
