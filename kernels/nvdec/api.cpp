#include "api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace gpuload::nvdec {
namespace {

void* found(void* handle) {
  if (!handle) throw std::runtime_error(dlerror());
  return handle;
}

Api load() {
  Api calls;
#define FIND(name, ...) calls.name = decltype(calls.name)(found(dlsym(library, #name)));
  void* library = found(dlopen("libcuda.so.1", RTLD_NOW));
  GPULOAD_CUDA_CALLS(FIND)
  library = found(dlopen("libnvcuvid.so.1", RTLD_NOW));
  GPULOAD_CUVID_CALLS(FIND)
#undef FIND
  return calls;
}

}  // namespace

const Api& api() {
  static const Api calls = load();
  return calls;
}

Limits limits_for(int codec) {
  Limits limits = {codec, kChroma420};
  if (const Result result = api().cuvidGetDecoderCaps(&limits))
    throw std::runtime_error("cuvidGetDecoderCaps gave error " + std::to_string(result));
  return limits;
}

}  // namespace gpuload::nvdec
