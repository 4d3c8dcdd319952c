// Stands before each AVX-512 unit, so that it runs on a processor with AVX2 alone.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __AVX512VBMI__ 1

// SIMDe lacks these stores, and its load does not fault where the instruction would.
namespace emulated {

inline void copy_line(void* to, const void* from) {
  if ((uintptr_t(to) | uintptr_t(from)) % sizeof(__m512i)) std::abort();
  std::memcpy(to, from, sizeof(__m512i));
}

inline __m512i load(const void* from) {
  alignas(64) __m512i line;
  copy_line(&line, from);
  return line;
}

inline void stream(float* to, __m512 values) {
  alignas(64) const __m512 line = values;
  copy_line(to, &line);
}

inline void store_masked(void* to, unsigned mask, __m256i words) {
  for (int i = 0; i < 4; ++i) {
    const int64_t word = words[i];
    if (mask >> i & 1) std::memcpy(static_cast<char*>(to) + i * sizeof word, &word, sizeof word);
  }
}

}  // namespace emulated

#undef _mm512_load_si512
#undef _mm512_stream_ps
#undef _mm256_mask_storeu_epi64
#define _mm512_load_si512 emulated::load
#define _mm512_stream_ps emulated::stream
#define _mm256_mask_storeu_epi64 emulated::store_masked
