// Programs that link directly need every symbol of cuda.h. Real definitions override these.
// This file cannot include cuda.h, whose declarations would conflict with the aliases.
extern "C" {

int standin_unsupported() { return 801; }  // CUDA_ERROR_NOT_SUPPORTED

#define SYMBOL(name) \
  int name() __attribute__((weak, alias("standin_unsupported"), visibility("default")));
#include "symbols.inc"
SYMBOL(cuProfilerInitialize)
SYMBOL(cuProfilerStart)
SYMBOL(cuProfilerStop)
}
