// MixUp and CutMix on the CPU. cuda/mix.h describes the ring and the region.
#pragma once

#define GPULOAD_MIX_ON_CPU
#include "cuda/mix.h"

namespace gpuload {

// Elements `from` to `to` of a region, counted run by run, so that threads can share one.
struct MixPiece {
  Byte* first;
  const int* ring;
  int rows;
  mixing::Region region;
  Dtype dtype;
  Offset from, to;
};

namespace avx2 {
void mix_piece(const MixPiece& piece);
}
namespace portable {
void mix_piece(const MixPiece& piece);
}

}  // namespace gpuload
