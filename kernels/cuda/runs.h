// A run: the neighbouring pixels of a row that one thread keeps in registers and stores at once.
#pragma once

#include "colour.h"

namespace gpuload {
namespace {

constexpr int kRunPixels = 4;

using Run = float[3][kRunPixels];  // by channel

// Aligned to its size, so that it moves in one instruction.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount) Vector {
  Element at[kCount];
};

// Sets value `index`, counted channel by channel. A variable subscript would move the whole run
// from registers to local memory.
PIXEL_FN void set_value(Run& run, int index, float value) {
#pragma unroll
  for (int k = 0; k < 3 * kRunPixels; ++k)
    if (k == index) run[k / kRunPixels][k % kRunPixels] = value;
}

PIXEL_FN float clamp_level(float value) { return fminf(fmaxf(value, 0), 255); }

// Two 16-bit floats in a word, rounded to nearest even.
PIXEL_FN unsigned two_halves(int dtype, float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned both;
  if (dtype == kFloat16)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#else
  const unsigned a = __float_as_uint(low), b = __float_as_uint(high);
  return dtype == kFloat16 ? float16_bits(a) | unsigned(float16_bits(b)) << 16
                           : bfloat16_bits(a) | unsigned(bfloat16_bits(b)) << 16;
#endif
}

// `kCount` neighbouring elements, from element `at` on, in one store.
template <int kDtype, int kCount>
PIXEL_FN void store(Byte* out, Offset at, const float* values) {
  if constexpr (kDtype == kFloat32) {
    Vector<float, kCount> floats;
    for (int i = 0; i < kCount; ++i) floats.at[i] = values[i];
    *reinterpret_cast<decltype(floats)*>(out + 4 * at) = floats;
  } else if constexpr (kDtype == kUint8) {
    Vector<Byte, kCount> bytes;
    for (int i = 0; i < kCount; ++i) bytes.at[i] = Byte(clamp_level(values[i]) + 0.5f);
    *reinterpret_cast<decltype(bytes)*>(out + at) = bytes;
  } else {
    Vector<unsigned, kCount / 2> pairs;
    for (int i = 0; i < kCount / 2; ++i)
      pairs.at[i] = two_halves(kDtype, values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<decltype(pairs)*>(out + 2 * at) = pairs;
  }
}

}  // namespace
}  // namespace gpuload
