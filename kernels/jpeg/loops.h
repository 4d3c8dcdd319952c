// The two inner loops of the baseline decoder, and the memory that they work in.
//
// Huffman decoding is one long chain of dependent loads, with a branch at the end of each block
// that no predictor can learn. So several files are decoded at once, each in its own part of the
// workspace, by a step that has no branch: it looks up the next bits, stores two coefficients and
// moves on. Which table it looks in (DC or AC, and whose) follows from the position alone:
//
//   position in a block   0       1 .. 47   48 .. 63   64 .. 127
//   table                 start   middle    tail       stop
//
// A block takes 128 positions, so that a run which leaves it lands on `stop`, as does the end of a
// stretch: the blocks of a file that are in the workspace together. There, and at long codes and
// large values, the loop returns and the careful code of FileDecoder takes over.
#pragma once

#include <cstddef>
#include <cstdint>

#include "jpeg/frame.h"

namespace gpuload {

constexpr int kFilesAtOnce = 4;
constexpr int kStretchBlocks = 48;
constexpr int kBlockSpan = 128;
constexpr int kFileSpan = (kStretchBlocks + 1) * kBlockSpan;

constexpr int kLookupBits = 10, kTableSize = 1 << kLookupBits;
constexpr int kMostStepBits = 14, kStepsPerRefill = 4;
constexpr int kLongestRun = 16, kTailStart = kBlockSize - kLongestRun;

// What one step does: up to two coefficients, and perhaps the end of the block. Only the sign of
// the second has to lie within the lookup, since its value is the step's bits plus a constant.
struct alignas(8) Entry {
  uint8_t bits;  // 0 stops the loop
  uint8_t other_bits;
  uint8_t first_advance;
  int8_t first_value;
  uint8_t last_advance;
  uint8_t skip;  // kBlockSpan - 1 to end the block
  int16_t last_bias;
};

enum TableKind { kStartTable, kMiddleTable, kTailTable, kTableKinds };
// One for each component in flight, so that a free one can always be found.
constexpr int kCodeSlots = kFilesAtOnce * 3;

// It starts zeroed. Table 0 stays so, which makes it the stop table of every position not yet set.
struct alignas(64) Workspace {
  int16_t coefficients[kFilesAtOnce * kFileSpan];  // in zigzag order
  uint8_t table_at[kFilesAtOnce * kFileSpan];
  Entry tables[(1 + kCodeSlots * kTableKinds) * kTableSize];
};

struct Cursor {
  const Byte* byte;
  int bit;         // of that byte, from the top
  ptrdiff_t last;  // the position of the last coefficient stored
};

// The 57 or more bits from the cursor on, from the top down, with `lowest` or-ed in below them.
// Static, or the linker might give the portable build the AVX2 build's copy.
static inline uint64_t peek_bits(const Cursor& cursor, uint64_t lowest = 0) {
  uint64_t word;
  __builtin_memcpy(&word, cursor.byte, sizeof word);
  if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
  return (word | lowest) << cursor.bit;
}

// A block to turn into 8 x 8 samples.
struct Block {
  int16_t* coefficients;
  const int16_t* quantisers;
  Offset out;
  ptrdiff_t stride;
};

struct JpegLoops {
  void (*clear)(const Block* blocks, int count);
  // Steps `count` cursors in turn until one meets a stop, and says which.
  int (*run_to_stop)(Workspace& space, Cursor* cursors, int count);
  // The inverse DCT of up to kStretchBlocks blocks, whose coefficients it may change. False if the
  // values are so large that the builds of libjpeg would not agree on the result.
  bool (*transform)(const Block* blocks, int count, Byte* samples);
};

namespace avx512 {
extern const JpegLoops kJpegLoops;
}
namespace avx2 {
extern const JpegLoops kJpegLoops;
}
namespace portable {
extern const JpegLoops kJpegLoops;
}

}  // namespace gpuload
