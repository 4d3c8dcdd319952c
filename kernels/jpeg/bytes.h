// What the JPEG decoders read from.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plan.h"

namespace gpuload {

struct Bytes {
  const Byte* data;
  size_t size;
};

// The 57 or more bits from that bit of that byte on, from the top down.
static inline uint64_t peek_bits(const Byte* byte, int bit, uint64_t lowest = 0) {
  uint64_t word;
  __builtin_memcpy(&word, byte, sizeof word);
  if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
  return (word | lowest) << bit;
}

}  // namespace gpuload
