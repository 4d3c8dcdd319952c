// The inverse DCT of two blocks at once, one in each half of a register, with no transpose.
//
// Blocks are first sorted by how much of them is zero, so that the short cuts cost no branch.
#pragma once

#include <immintrin.h>

#include "jpeg/idct.h"

#define VECTOR_FN inline __attribute__((always_inline))

namespace gpuload {
namespace {

using Vector = __m256i;
using Sums = int32_t __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));

// `madd` takes frequencies in pairs: two even ones or two odd ones.
constexpr int kPaired[kBlockSide] = {0, 2, 1, 3, 4, 6, 5, 7};

// Constants that are worked out by the compiler.
struct Layout {
  // [pair of rows][four columns][eight of the zigzag order]: the bytes that this part supplies.
  alignas(32) int8_t shuffles[4][2][8][32] = {};
  bool supplies[4][2][8] = {};
  // [pair of frequencies]: the weights of four samples, and [sample][pair] those of one.
  alignas(32) int16_t row_weights[4][16] = {}, column_weights[4][4][16] = {};
  alignas(32) int16_t outside_corner[kBlockSize] = {};

  constexpr Layout() {
    for (int pair = 0; pair < 4; ++pair) {
      for (int i = 0; i < 16; ++i) {
        const int frequency = kPaired[2 * pair + i % 2], place = i / 2 % 4;
        row_weights[pair][i] = kBasis[place][frequency];
        for (int y = 0; y < 4; ++y) column_weights[y][pair][i] = kBasis[y][frequency];
        for (int side = 0; side < 2; ++side) {
          const int at = zigzag(frequency, kPaired[4 * side + place]);
          supplies[pair][side][at / 8] = true;
          outside_corner[at] = pair >= 2 || side ? -1 : 0;
          for (int part = 0; part < 8; ++part)
            for (int byte = 0; byte < 2; ++byte)
              shuffles[pair][side][part][2 * i + byte] = part == at / 8 ? at % 8 * 2 + byte : -1;
        }
      }
    }
  }
};
constexpr Layout kLayout;

VECTOR_FN Vector load(const void* from) { return *static_cast<const Vector*>(from); }

VECTOR_FN Vector load_both(const int16_t* low, const int16_t* high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high),
                             reinterpret_cast<const __m128i*>(low));
}

VECTOR_FN Sums weigh(Vector pairs, const int16_t* weights) {
  return Sums(_mm256_madd_epi16(pairs, load(weights)));
}

VECTOR_FN Vector narrow(Sums low, Sums high) {
  return _mm256_packs_epi32(Vector(low), Vector(high));
}

VECTOR_FN void store_two_rows(Byte* samples, const Block& block, int y, __m128i rows) {
  Byte* out = samples + block.out + y * block.stride;
  _mm_storel_epi64(reinterpret_cast<__m128i*>(out), rows);
  _mm_storeh_pi(reinterpret_cast<__m64*>(out + block.stride), __m128(rows));
}

// The first pass over four columns. kPairs is 2 if only the first four frequencies are in use.
template <int kPairs>
VECTOR_FN void transform_columns(const Vector* parts, int side, Sums* rows) {
  Vector pairs[kPairs] = {};
#pragma GCC unroll 4
  for (int pair = 0; pair < kPairs; ++pair) {
#pragma GCC unroll 8
    for (int part = 0; part < 2 * kPairs; ++part)
      if (kLayout.supplies[pair][side][part])
        pairs[pair] |= _mm256_shuffle_epi8(parts[part], load(kLayout.shuffles[pair][side][part]));
  }
#pragma GCC unroll 4
  for (int y = 0; y < 4; ++y) {
    const auto& weights = kLayout.column_weights[y];
    Sums even = weigh(pairs[0], weights[0]) + kColumnRounding, odd = weigh(pairs[1], weights[1]);
    if constexpr (kPairs == 4) {
      even += weigh(pairs[2], weights[2]);
      odd += weigh(pairs[3], weights[3]);
    }
    rows[y] = (even + odd) >> kColumnShift;
    rows[7 - y] = (even - odd) >> kColumnShift;
  }
}

// The second pass over one row. The samples come in the order 0 1 2 3 7 6 5 4.
template <int kPairs>
VECTOR_FN Vector transform_row(Vector row) {
  const auto& weights = kLayout.row_weights;
  Sums even = weigh(_mm256_shuffle_epi32(row, 0x00), weights[0]) + kRowRounding;
  Sums odd = weigh(_mm256_shuffle_epi32(row, 0x55), weights[1]);
  if constexpr (kPairs == 4) {
    even += weigh(_mm256_shuffle_epi32(row, 0xaa), weights[2]);
    odd += weigh(_mm256_shuffle_epi32(row, 0xff), weights[3]);
  }
  return narrow((even + odd) >> kRowShift, (even - odd) >> kRowShift);
}

VECTOR_FN Vector to_levels(Vector upper_row, Vector lower_row) {
  const __m128i in_order = _mm_setr_epi8(0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12);
  return _mm256_shuffle_epi8(_mm256_packus_epi16(upper_row, lower_row),
                             _mm256_broadcastsi128_si256(in_order));
}

// Gives the sizes of the first pass's results, or-ed together.
template <int kPairs>
VECTOR_FN Vector transform_two(const Block a, const Block b, Byte* samples) {
  Vector parts[2 * kPairs], sizes = {};
#pragma GCC unroll 8
  for (int part = 0; part < 2 * kPairs; ++part)
    parts[part] = load_both(a.coefficients + 8 * part, b.coefficients + 8 * part);
  Sums left[kBlockSide], right[kBlockSide];
  transform_columns<kPairs>(parts, 0, left);
  if constexpr (kPairs == 4) transform_columns<kPairs>(parts, 1, right);
#pragma GCC unroll 4
  for (int y = 0; y < kBlockSide; y += 2) {
    Vector upper, lower;
    if constexpr (kPairs == 4) {
      upper = narrow(left[y], right[y]);
      lower = narrow(left[y + 1], right[y + 1]);
      sizes |= _mm256_abs_epi16(lower);
    } else {
      upper = narrow(left[y], left[y + 1]);
      lower = _mm256_unpackhi_epi64(upper, upper);
    }
    sizes |= _mm256_abs_epi16(upper);
    const Vector levels = to_levels(transform_row<kPairs>(upper), transform_row<kPairs>(lower));
    store_two_rows(samples, a, y, _mm256_castsi256_si128(levels));
    store_two_rows(samples, b, y, _mm256_extracti128_si256(levels, 1));
  }
  return sizes;
}

template <int kPairs>
bool transform_all(const Block* const* blocks, int count, Byte* samples) {
  Vector sizes = {};
  for (int i = 0; i < count; i += 2)
    sizes |= transform_two<kPairs>(*blocks[i], *blocks[i + 1 < count ? i + 1 : i], samples);
  return _mm256_testz_si256(sizes, _mm256_set1_epi16(-kColumnLimit));
}

// The caller has checked that a DC alone is within the limit.
VECTOR_FN void fill_flat(const Block block, Byte* samples) {
  const __m128i level = _mm_set1_epi16(int16_t(((block.coefficients[0] + 4) >> 3) + 128));
  for (int y = 0; y < kBlockSide; y += 2)
    store_two_rows(samples, block, y, _mm_packus_epi16(level, level));
}

enum Spread { kFull, kCorner, kFlat, kSpreads };

VECTOR_FN int dequantise(const Block& block) {
  Shorts* values = reinterpret_cast<Shorts*>(block.coefficients);
  const Shorts* quantisers = reinterpret_cast<const Shorts*>(block.quantisers);
  const Shorts* outside = reinterpret_cast<const Shorts*>(kLayout.outside_corner);
  const Shorts far = (values[0] & outside[0]) | (values[1] & outside[1]) | values[2] | values[3];
  const Shorts ac = (values[0] & ~Shorts{-1}) | values[1] | far;
  for (int i = 0; i < 4; ++i) values[i] *= quantisers[i];
  return _mm256_testz_si256(Vector(far), Vector(far)) + _mm256_testz_si256(Vector(ac), Vector(ac));
}

bool transform_blocks(const Block* blocks, int count, Byte* samples) {
  const Block* sorted[kSpreads][kStretchBlocks];
  int full = 0, corner = 0, flat = 0;
  for (const Block* block = blocks; block < blocks + count; ++block) {
    const int spread = dequantise(*block);
    sorted[kFull][full] = sorted[kCorner][corner] = sorted[kFlat][flat] = block;
    full += spread == kFull;
    corner += spread == kCorner;
    flat += spread == kFlat;
  }
  // A full transform has room for two.
  if (full % 2 && corner) sorted[kFull][full++] = sorted[kCorner][--corner];
  for (int i = 0; i < flat; ++i) fill_flat(*sorted[kFlat][i], samples);
  return transform_all<4>(sorted[kFull], full, samples) &&
         transform_all<2>(sorted[kCorner], corner, samples);
}

}  // namespace
}  // namespace gpuload
