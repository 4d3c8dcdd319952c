// MixUp and CutMix, in place on a rendered batch. The CPU's loops share all but the kernel.
//
//   ring:    the rows that mix, such as 0 1 3 4 where row 2 is a filler
//   region:  runs of elements along four outer axes, at the same place in every row
//
//   row 4 --> row 0 --> row 1 --> row 3 --> row 4       each takes a share of the one before it
//
// A thread owns one place of the region, 16 bytes wide where that is aligned, and walks the ring
// with the last row's old value in registers. So each byte is read once and written once.
#pragma once

#include "colour.h"

namespace gpuload {
namespace mixing {

// The first axis is the innermost. Strides are in elements.
struct Region {
  Offset counts[4], strides[4], run, row_stride;
  float weight;  // of a row's own value; 0 for CutMix

  PIXEL_FN Offset runs() const { return counts[0] * counts[1] * counts[2] * counts[3]; }
  PIXEL_FN Offset start_of(Offset number) const {
    Offset start = 0;
    for (int axis = 0; axis < 4; number /= counts[axis++])
      start += number % counts[axis] * strides[axis];
    return start;
  }
};

template <class To, class From>
PIXEL_FN To same_bits(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

// How each type is stored, and its way to float and back.
struct Float32 {
  using Stored = float;
  static PIXEL_FN float widen(Stored value) { return value; }
  static PIXEL_FN Stored narrow(float value) { return value; }
};

struct Float16 {
  using Stored = unsigned short;
  static PIXEL_FN float widen(Stored bits) {
    const unsigned size = bits & 0x7fff, sign = unsigned(bits & 0x8000) << 16;
    if (size >= 0x7c00) return same_bits<float>(sign | 0x7f800000);
    return same_bits<float>(sign | size << 13) * 0x1p112f;  // which moves the exponent's bias
  }
  static PIXEL_FN Stored narrow(float value) { return float16_bits(same_bits<unsigned>(value)); }
};

struct Bfloat16 {
  using Stored = unsigned short;
  static PIXEL_FN float widen(Stored bits) { return same_bits<float>(unsigned(bits) << 16); }
  static PIXEL_FN Stored narrow(float value) { return bfloat16_bits(same_bits<unsigned>(value)); }
};

struct Uint8 {
  using Stored = Byte;
  static PIXEL_FN float widen(Stored value) { return value; }
  static PIXEL_FN Stored narrow(float value) { return Stored(int(value + 0.5f)); }
};

template <class Type, class Stored = typename Type::Stored>
PIXEL_FN Stored blend(Stored own, Stored other, float weight) {
  return Type::narrow(Type::widen(own) * weight + Type::widen(other) * (1 - weight));
}

#ifndef GPULOAD_MIX_ON_CPU

template <class Type, int kWidth>
PIXEL_FN void mix_places(Byte* first, const int* ring, int rows, const Region& region) {
  using Stored = typename Type::Stored;
  struct alignas(sizeof(Stored) * kWidth) Place {
    Stored values[kWidth];
  };
  const Offset places_a_run = region.run / kWidth;
  const Offset number = Offset(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= region.runs() * places_a_run) return;
  Stored* place = reinterpret_cast<Stored*>(first) + region.start_of(number / places_a_run) +
                  number % places_a_run * kWidth;
  Place before = *reinterpret_cast<Place*>(place + ring[rows - 1] * region.row_stride);
  for (int i = 0; i < rows; ++i) {
    Place& stored = *reinterpret_cast<Place*>(place + ring[i] * region.row_stride);
    const Place own = stored;
    if (region.weight != 0) {
#pragma unroll
      for (int k = 0; k < kWidth; ++k)
        before.values[k] = blend<Type>(own.values[k], before.values[k], region.weight);
    }
    stored = before;
    before = own;
  }
}

template <class Type>
PIXEL_FN void mix_as(Byte* first, const int* ring, int rows, const Region& region, bool wide) {
  if (wide) return mix_places<Type, 16 / sizeof(typename Type::Stored)>(first, ring, rows, region);
  mix_places<Type, 1>(first, ring, rows, region);
}

#endif

}  // namespace mixing
}  // namespace gpuload

#ifndef GPULOAD_MIX_ON_CPU

extern "C" __global__ void mix(gpuload::Byte* first, const int* __restrict__ ring, int rows,
                               int count0, int count1, int count2, int count3,
                               gpuload::Offset stride0, gpuload::Offset stride1,
                               gpuload::Offset stride2, gpuload::Offset stride3,
                               gpuload::Offset run, gpuload::Offset row_stride, int dtype,
                               float weight, int wide) {
  using namespace gpuload;
  const mixing::Region region = {{count0, count1, count2, count3},
                                 {stride0, stride1, stride2, stride3},
                                 run,
                                 row_stride,
                                 weight};
  if (dtype == kFloat32) mixing::mix_as<mixing::Float32>(first, ring, rows, region, wide);
  if (dtype == kFloat16) mixing::mix_as<mixing::Float16>(first, ring, rows, region, wide);
  if (dtype == kBfloat16) mixing::mix_as<mixing::Bfloat16>(first, ring, rows, region, wide);
  if (dtype == kUint8) mixing::mix_as<mixing::Uint8>(first, ring, rows, region, wide);
}

#endif
