// Enough of CUDA C++ for g++ to compile kernels that have no warp-level calls.
#pragma once

#include <math.h>

#include <bit>
#include <type_traits>

#include "blocks.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __shared__ [[gnu::section("standin_shared")]] static
#define __syncthreads() standin::barrier(__COUNTER__ + 1)

static const standin::Dimensions &threadIdx = standin::thread_index,
                                 &blockDim = standin::block_size;
static const standin::Dimensions &blockIdx = standin::block_index, &gridDim = standin::grid_size;

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  if constexpr (std::is_floating_point_v<std::common_type_t<A, B>>)
    if (a != a) return b;  // like fminf, a GPU prefers the number to the NaN
  return b < a ? b : a;
}

template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  if constexpr (std::is_floating_point_v<std::common_type_t<A, B>>)
    if (a != a) return b;
  return b > a ? b : a;
}

template <class T>
T __ldg(const T* pointer) {
  return *pointer;
}

// One thread runs at a time.
inline void atomicAdd(unsigned* total, unsigned value) { *total += value; }

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __saturatef(float value) { return value > 0 ? min(value, 1.0f) : 0; }
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? 0 : a / b; }

// The C library's are calls, in the innermost loops.
#define fminf(a, b) min<float, float>(a, b)
#define fmaxf(a, b) max<float, float>(a, b)
