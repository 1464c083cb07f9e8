#include "python/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "python/arrays.h"
#include "python/wide_hash.h"

namespace feedline::python {
namespace {

// What lies deeper is left out.
constexpr size_t kDeepestNesting = 100;

// These numbers are part of the stored format.
enum class Tag : uint8_t { kNothing, kInteger, kReal, kText, kBytes, kSequence, kSet, kArray };

uint64_t HashOf(std::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return WideHash(bytes.data(), bytes.size());
#endif
  return XXH3_64bits(bytes.data(), bytes.size());
}

uint64_t Joined(uint64_t first, uint64_t second) {
  const std::array both{first, second};
  return XXH3_64bits(both.data(), sizeof(both));
}

uint64_t Tagged(Tag tag, uint64_t hash) { return Joined(static_cast<uint64_t>(tag), hash); }

class ChecksumWalk {
 public:
  explicit ChecksumWalk(nb::handle simplify) : simplify_(simplify) {}

  uint64_t Of(nb::handle value) {
    if (const std::optional<uint64_t> hash = OfLeaf(value)) return *hash;
    if (depth_ >= kDeepestNesting) return 0;
    // Within itself, it counts as 0.
    const auto [known, is_new] = branches_.try_emplace(value.ptr(), nb::borrow(value), 0);
    if (!is_new) return known->second.second;
    ++depth_;
    const uint64_t hash = OfBranch(value);
    --depth_;
    return branches_[value.ptr()].second = hash;
  }

 private:
  static std::optional<uint64_t> OfLeaf(nb::handle value) {
    PyObject* const object = value.ptr();
    if (PyLong_Check(object)) {
      // Beyond 64 bits, only the lowest count.
      return Tagged(Tag::kInteger, PyLong_AsUnsignedLongLongMask(object));
    }
    if (value.is_none()) return Tagged(Tag::kNothing, 0);
    if (PyUnicode_Check(object)) {
      const auto text =
          nb::steal<nb::bytes>(PyUnicode_AsEncodedString(object, "utf-8", "surrogatepass"));
      if (!text.is_valid()) throw nb::python_error();
      return Tagged(Tag::kText, HashOf({text.c_str(), text.size()}));
    }
    if (PyBytes_Check(object)) {
      const auto bytes = nb::borrow<nb::bytes>(value);
      return Tagged(Tag::kBytes, HashOf({bytes.c_str(), bytes.size()}));
    }
    if (const std::optional<ArrayValues> array = ValuesOf(value)) {
      uint64_t hash = Joined(array->type, HashOf(array->bytes));
      for (const intptr_t length : array->shape) hash = Joined(hash, length);
      return Tagged(Tag::kArray, hash);
    }
    if (PyFloat_Check(object))
      return Tagged(Tag::kReal, std::bit_cast<uint64_t>(PyFloat_AsDouble(object)));
    return std::nullopt;
  }

  uint64_t OfBranch(nb::handle value) {
    PyObject* const object = value.ptr();
    uint64_t hash = 0;
    if (PyList_Check(object) || PyTuple_Check(object)) {
      for (const nb::handle item : value) hash = Joined(hash, Of(item));
      return Tagged(Tag::kSequence, hash);
    }
    // A sum does not depend on the order.
    if (PyDict_Check(object)) {
      for (const auto [key, item] : nb::borrow<nb::dict>(value)) hash += Joined(Of(key), Of(item));
      return Tagged(Tag::kSet, hash);
    }
    if (PyAnySet_Check(object)) {
      for (const nb::handle item : value) hash += Of(item);
      return Tagged(Tag::kSet, hash);
    }
    return Of(simplify_(value));
  }

  const nb::handle simplify_;
  size_t depth_ = 0;
  // Each is kept alive, so that no other takes its address.
  absl::flat_hash_map<PyObject*, std::pair<nb::object, uint64_t>> branches_;
};

}  // namespace

uint64_t Checksum(nb::handle simplify, nb::handle value) {
  return ChecksumWalk(simplify).Of(value);
}

}  // namespace feedline::python
