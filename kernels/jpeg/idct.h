// The inverse DCT that libjpeg calls "islow", as a matrix product.
//
// Its butterflies round only at the end of each pass (columns, then rows), so multiplying by the
// sums of their 13-bit constants gives the same bits. That is also why equal cosines differ by one.
#pragma once

#include "jpeg/loops.h"

#define VECTOR_FN inline __attribute__((always_inline))

namespace gpuload {
namespace {

// [sample][frequency]. Sample 7 - i is sample i with the odd frequencies negated.
constexpr int16_t kBasis[4][kBlockSide] = {
    {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
    {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
    {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
    {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
};

constexpr int kColumnShift = 11, kRowShift = 18;
constexpr int kColumnRounding = 1 << (kColumnShift - 1);
constexpr int kRowRounding = (1 << (kRowShift - 1)) + (128 << kRowShift);

// libjpeg's SIMD code adds two results of the first pass in 16 bits. Real pictures stay near 2^12.
constexpr int kColumnLimit = 1 << 14;

// Where the coefficient of a row and column comes in the file's order.
constexpr int zigzag(int row, int column) {
  const int diagonal = row + column;
  if (diagonal >= kBlockSide) return kBlockSize - 1 - zigzag(7 - row, 7 - column);
  return diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? row : column);
}

}  // namespace
}  // namespace gpuload
