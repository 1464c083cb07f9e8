#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <cstdint>
#include <string>

namespace feedline {

// Protobuf and Snappy share this encoding.
inline void AppendVarint(std::string& out, uint64_t value) {
  std::array<uint8_t, 10> bytes{};
  uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes.data());
  out.append(bytes.data(), end);
}

}  // namespace feedline
