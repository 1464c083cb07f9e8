#pragma once

#include <cstdint>
#include <string_view>

// Hashes that are the same in every process, from which all seeds are derived.
namespace feedline {

// SplitMix64's step, which is a bijection.
constexpr uint64_t Scramble(uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

template <typename... Integers>
constexpr uint64_t Mix(Integers... values) {
  uint64_t mixed = 0;
  ((mixed = Scramble(mixed ^ static_cast<uint64_t>(values))), ...);
  return mixed;
}

constexpr uint64_t MixText(std::string_view text) {
  uint64_t mixed = 0;
  for (const char letter : text) mixed = Scramble(mixed ^ static_cast<unsigned char>(letter));
  return mixed;
}

}  // namespace feedline
