// The inverse DCT in plain loops, which also specify the others.
#pragma once

#include "jpeg/idct.h"

namespace gpuload {
namespace {

struct ZigzagOrder {
  uint8_t at[kBlockSide][kBlockSide] = {};

  constexpr ZigzagOrder() {
    for (int row = 0; row < kBlockSide; ++row)
      for (int column = 0; column < kBlockSide; ++column) at[row][column] = zigzag(row, column);
  }
};

using Square = int16_t[kBlockSide][kBlockSide];

// Transforms each column of `in` into a row of `out`. False if a result reaches kColumnLimit.
bool transform_pass(const Square& in, int rounding, int shift, Square& out) {
  int sizes = 0;
  for (int sample = 0; sample < 4; ++sample) {
    for (int line = 0; line < kBlockSide; ++line) {
      int even = rounding, odd = 0;
      for (int frequency = 0; frequency < kBlockSide; frequency += 2) {
        even += in[frequency][line] * kBasis[sample][frequency];
        odd += in[frequency + 1][line] * kBasis[sample][frequency + 1];
      }
      const int near = (even + odd) >> shift, far = (even - odd) >> shift;
      sizes |= __builtin_abs(near) | __builtin_abs(far);
      out[line][sample] = int16_t(near);
      out[line][7 - sample] = int16_t(far);
    }
  }
  return sizes < kColumnLimit;
}

bool transform_blocks(const Block* blocks, int count, Byte* samples) {
  static constexpr ZigzagOrder kOrder;
  for (const Block* block = blocks; block < blocks + count; ++block) {
    Square square, turned;
    for (int row = 0; row < kBlockSide; ++row) {
      for (int column = 0; column < kBlockSide; ++column) {
        const int at = kOrder.at[row][column];
        square[row][column] = int16_t(block->coefficients[at] * block->quantisers[at]);
      }
    }
    if (!transform_pass(square, kColumnRounding, kColumnShift, turned)) return false;
    transform_pass(turned, kRowRounding, kRowShift, square);
    for (int y = 0; y < kBlockSide; ++y) {
      for (int x = 0; x < kBlockSide; ++x) {
        const int level = square[y][x];
        samples[block->out + y * block->stride + x] = Byte(level < 0     ? 0
                                                           : level > 255 ? 255
                                                                         : level);
      }
    }
  }
  return true;
}

}  // namespace
}  // namespace gpuload
