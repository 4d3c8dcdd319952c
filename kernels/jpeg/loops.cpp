// Compiled for each instruction set: ISA names the namespace of each build.
#include "jpeg/loops.h"

#ifdef __AVX512VBMI__
#include "jpeg/idct_avx512.h"
#elif defined(__AVX2__)
#include "jpeg/idct_avx2.h"
#else
#include "jpeg/idct_portable.h"
#endif

namespace gpuload::ISA {
namespace {

static_assert(kStepsPerRefill * kMostStepBits <= 56, "the steps would run out of bits");

// A cursor in two registers. A set bit below the data rises as bits are used, and so counts them.
struct Reader {
  uint64_t bits;
  ptrdiff_t last;

  void load(const Cursor& cursor) { bits = peek_bits(cursor, 1); }

  void save(Cursor& cursor) const {
    const unsigned used = __builtin_ctzll(bits);
    cursor.byte += used / 8;
    cursor.bit = used % 8;
  }

  bool step(Workspace& space) {
    const size_t table = space.table_at[last + 1];
    const Entry& entry = space.tables[table * kTableSize + (bits >> (64 - kLookupBits))];
    const unsigned used = entry.bits;
    if (__builtin_expect(used == 0, false)) return false;
    const int16_t last_value = int16_t((bits >> entry.other_bits) + entry.last_bias);
    bits <<= used;
    last += entry.first_advance;
    space.coefficients[last] = entry.first_value;
    last += entry.last_advance;
    space.coefficients[last] = last_value;
    last |= entry.skip;
    return true;
  }
};

template <int kCount>
int run_interleaved(Workspace& space, Cursor* cursors) {
  Reader readers[kCount];
  int stopped;
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    readers[i].last = cursors[i].last;
    readers[i].load(cursors[i]);
  }
  for (;;) {
#pragma GCC unroll 8
    for (int round = 0; round < kStepsPerRefill; ++round) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) {
        stopped = i;
        if (!readers[i].step(space)) goto stop;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      readers[i].save(cursors[i]);
      readers[i].load(cursors[i]);
    }
  }
stop:
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    readers[i].save(cursors[i]);
    cursors[i].last = readers[i].last;
  }
  return stopped;
}

template <int kMost>
int run_to_stop(Workspace& space, Cursor* cursors, int count) {
  if constexpr (kMost > 1)
    if (count < kMost) return run_to_stop<kMost - 1>(space, cursors, count);
  return run_interleaved<kMost>(space, cursors);
}

void clear_blocks(const Block* blocks, int count) {
  // As a memset this would become `rep stos`, which is slow to start.
  using Piece = int16_t __attribute__((vector_size(32), may_alias));
  for (const Block* block = blocks; block < blocks + count; ++block) {
    Piece* pieces = reinterpret_cast<Piece*>(block->coefficients);
    pieces[0] = pieces[1] = pieces[2] = pieces[3] = Piece{};
  }
}

}  // namespace

const JpegLoops kJpegLoops = {clear_blocks, run_to_stop<kFilesAtOnce>, transform_blocks};

}  // namespace gpuload::ISA
