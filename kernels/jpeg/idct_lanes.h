// The inverse DCT of one block in each 16 bytes of a `Vector`, with no transpose. The file that
// includes this defines that type, `Sums`, and the operations on them.
#pragma once

#include "jpeg/idct.h"

namespace gpuload {
namespace {

constexpr int kShorts = sizeof(Vector) / 2;

// `madd` takes frequencies in pairs: two even ones or two odd ones.
constexpr int kPaired[kBlockSide] = {0, 2, 1, 3, 4, 6, 5, 7};

// Constants that are worked out by the compiler.
struct Layout {
  // [pair of rows][four columns][eight of the zigzag order]: the bytes that this part supplies.
  alignas(Vector) int8_t shuffles[4][2][8][sizeof(Vector)] = {};
  bool supplies[4][2][8] = {};
  // [pair of frequencies]: the weights of four samples, and [sample][pair] those of one.
  alignas(Vector) int16_t row_weights[4][kShorts] = {}, column_weights[4][4][kShorts] = {};
  alignas(Vector) int16_t outside_corner[kBlockSize] = {};

  constexpr Layout() {
    for (int pair = 0; pair < 4; ++pair) {
      for (int i = 0; i < kShorts; ++i) {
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

VECTOR_FN Sums weigh(Vector pairs, const int16_t* weights) { return madd(pairs, load(weights)); }

// The first pass over four columns. kPairs is 2 if only the first four frequencies are in use.
template <int kPairs>
VECTOR_FN void transform_columns(const Vector* parts, int side, Sums* rows) {
  Vector pairs[kPairs] = {};
#pragma GCC unroll 4
  for (int pair = 0; pair < kPairs; ++pair) {
#pragma GCC unroll 8
    for (int part = 0; part < 2 * kPairs; ++part)
      if (kLayout.supplies[pair][side][part])
        pairs[pair] |= shuffled(parts[part], load(kLayout.shuffles[pair][side][part]));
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
  Sums even = weigh(spread<0x00>(row), weights[0]) + kRowRounding;
  Sums odd = weigh(spread<0x55>(row), weights[1]);
  if constexpr (kPairs == 4) {
    even += weigh(spread<0xaa>(row), weights[2]);
    odd += weigh(spread<0xff>(row), weights[3]);
  }
  return narrow((even + odd) >> kRowShift, (even - odd) >> kRowShift);
}

// `parts` holds the dequantised coefficients, eight at a time. `store` gets the samples of rows y
// and y + 1, as `transform_row` orders them. Gives the sizes of the first pass's results, or-ed
// together.
template <int kPairs, class Store>
VECTOR_FN Vector transform_lanes(const Vector* parts, const Store& store) {
  Vector sizes = {};
  Sums left[kBlockSide], right[kBlockSide];
  transform_columns<kPairs>(parts, 0, left);
  if constexpr (kPairs == 4) transform_columns<kPairs>(parts, 1, right);
#pragma GCC unroll 4
  for (int y = 0; y < kBlockSide; y += 2) {
    Vector upper, lower;
    if constexpr (kPairs == 4) {
      upper = narrow(left[y], right[y]);
      lower = narrow(left[y + 1], right[y + 1]);
      sizes |= magnitudes(lower);
    } else {
      upper = narrow(left[y], left[y + 1]);
      lower = spread<0xee>(upper);
    }
    sizes |= magnitudes(upper);
    store(y, to_levels(transform_row<kPairs>(upper), transform_row<kPairs>(lower)));
  }
  return sizes;
}

}  // namespace
}  // namespace gpuload
