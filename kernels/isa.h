// The inner loops are compiled for each instruction set, into a namespace of its name. All builds
// give the same bits. This picks one.
#pragma once

namespace gpuload {

enum Isa { kPortable, kAvx2, kAvx512 };

// VBMI also leaves out the first processors with AVX-512, which slow down for it.
inline Isa best_isa(Isa most = kAvx512) {
#ifdef GPULOAD_X86
  if (most == kPortable || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("f16c") ||
      !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("bmi2"))
    return kPortable;
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                 __builtin_cpu_supports("avx512vbmi")
             ? most
             : kAvx2;
#else
  return kPortable;
#endif
}

}  // namespace gpuload

// Macros, since nothing may refer to a build where it is not compiled. Only the JPEG loops and the
// fused pass have one for AVX-512.
#ifdef GPULOAD_X86
#define GPULOAD_BUILD_OF(name, most) (best_isa(most) >= kAvx2 ? avx2::name : portable::name)
#define GPULOAD_WIDEST_BUILD_OF(name, most) \
  (best_isa(most) == kAvx512 ? avx512::name : GPULOAD_BUILD_OF(name, most))
#else
#define GPULOAD_BUILD_OF(name, most) (static_cast<void>(most), portable::name)
#define GPULOAD_WIDEST_BUILD_OF GPULOAD_BUILD_OF
#endif
