// Enough of CUDA C++ for g++ to compile kernels that have no barriers, shared memory or atomics.
#pragma once

#include <math.h>

#include <bit>
#include <type_traits>

#include "kernels.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

static thread_local standin::Dimensions threadIdx, blockIdx, blockDim, gridDim;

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

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
