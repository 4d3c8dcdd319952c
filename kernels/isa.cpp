#include "isa.h"

namespace gpuload {

bool has_avx2() {
#ifdef GPULOAD_AVX2
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

}  // namespace gpuload
