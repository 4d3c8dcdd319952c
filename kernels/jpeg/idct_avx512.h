// The inverse DCT of up to four blocks that lie side by side, so that a row of them is one store.
#pragma once

#include <immintrin.h>

#include "jpeg/idct.h"

namespace gpuload {
namespace {

using Vector = __m512i;
using Sums = int32_t __attribute__((vector_size(64)));
using Shorts = int16_t __attribute__((vector_size(64)));

VECTOR_FN Sums madd(Vector a, Vector b) { return Sums(_mm512_madd_epi16(a, b)); }
VECTOR_FN Vector shuffled(Vector bytes, Vector order) { return _mm512_shuffle_epi8(bytes, order); }
VECTOR_FN Vector narrow(Sums a, Sums b) { return _mm512_packs_epi32(Vector(a), Vector(b)); }
VECTOR_FN Vector to_levels(Vector a, Vector b) { return _mm512_packus_epi16(a, b); }
VECTOR_FN Vector magnitudes(Vector shorts) { return _mm512_abs_epi16(shorts); }

template <int kOrder>
VECTOR_FN Vector spread(Vector pairs) {
  return _mm512_shuffle_epi32(pairs, _MM_PERM_ENUM(kOrder));
}

}  // namespace
}  // namespace gpuload

#include "jpeg/idct_lanes.h"

namespace gpuload {
namespace {

constexpr int kLanes = 4;

// From each block's two rows, to two rows of all the blocks.
struct RowOrder {
  alignas(Vector) int8_t bytes[sizeof(Vector)] = {};

  constexpr RowOrder() {
    for (int i = 0; i < int(sizeof bytes); ++i) {
      const int row = i / 32, block = i / 8 % kLanes, x = i % 8;
      bytes[i] = 16 * block + 8 * row + (x < 4 ? x : 11 - x);
    }
  }
};
constexpr RowOrder kRowOrder;

// Half of each block's coefficients, as four parts with a lane for each block.
VECTOR_FN void dequantise(const Vector* halves, const int16_t* quantisers, Vector* parts) {
  for (int side = 0; side < 2; ++side) {
    const auto pick = [side](Vector a, Vector b) {
      return side ? _mm512_shuffle_i32x4(a, b, 0xee) : _mm512_shuffle_i32x4(a, b, 0x44);
    };
    const Vector left = pick(halves[0], halves[1]), right = pick(halves[2], halves[3]);
    parts[2 * side] = _mm512_shuffle_i32x4(left, right, 0x88);
    parts[2 * side + 1] = _mm512_shuffle_i32x4(left, right, 0xdd);
  }
  for (int part = 0; part < kLanes; ++part) {
    const auto* eight = reinterpret_cast<const __m128i*>(quantisers) + part;
    parts[part] = Vector(Shorts(parts[part]) * Shorts(_mm512_broadcast_i32x4(*eight)));
  }
}

VECTOR_FN Vector transform_run(const Block* blocks, int count, Byte* samples) {
  Vector halves[2][kLanes], used[2] = {}, parts[2 * kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int16_t* coefficients = blocks[lane < count ? lane : 0].coefficients;
    for (int half = 0; half < 2; ++half)
      used[half] |= halves[half][lane] = load(coefficients + half * kShorts);
  }
  const Block first = blocks[0];
  const auto store = [&, columns = __mmask8((1 << count) - 1)](int y, Vector levels) {
    Byte* out = samples + first.out + y * first.stride;
    const Vector rows = _mm512_permutexvar_epi8(load(kRowOrder.bytes), levels);
    _mm256_mask_storeu_epi64(out, columns, _mm512_castsi512_si256(rows));
    _mm256_mask_storeu_epi64(out + first.stride, columns, _mm512_extracti64x4_epi64(rows, 1));
  };
  dequantise(halves[0], first.quantisers, parts);
  const Vector far = (used[0] & load(kLayout.outside_corner)) | used[1];
  if (!_mm512_test_epi32_mask(far, far)) return transform_lanes<2>(parts, store);
  dequantise(halves[1], first.quantisers + kShorts, parts + kLanes);
  return transform_lanes<4>(parts, store);
}

bool transform_blocks(const Block* blocks, int count, Byte* samples) {
  Vector sizes = {};
  for (int at = 0, run; at < count; at += run) {
    for (run = 1; run < kLanes && at + run < count; ++run)
      if (blocks[at + run].out != blocks[at].out + run * kBlockSide) break;
    sizes |= transform_run(blocks + at, run, samples);
  }
  return !_mm512_test_epi16_mask(sizes, _mm512_set1_epi16(-kColumnLimit));
}

}  // namespace
}  // namespace gpuload
