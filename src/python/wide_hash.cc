#include "python/wide_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace feedline::python {

uint64_t WideHash(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

}  // namespace feedline::python
