// The inner loops are compiled twice, into the namespaces avx2 and portable. This picks one.
#pragma once

namespace gpuload {

inline bool has_avx2() {
#ifdef GPULOAD_AVX2
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

}  // namespace gpuload

// A macro, since nothing may refer to the AVX2 build where it is not compiled.
#ifdef GPULOAD_AVX2
#define GPULOAD_BUILD_OF(name, use_avx2) ((use_avx2) && has_avx2() ? avx2::name : portable::name)
#else
#define GPULOAD_BUILD_OF(name, use_avx2) (static_cast<void>(use_avx2), portable::name)
#endif
