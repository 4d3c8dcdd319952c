// cuGetProcAddress: from a name, a CUDA version and a default-stream flag to an entry point.
#include <dlfcn.h>

#include <cstring>
#include <string>

#include "driver.h"

#undef cuGetProcAddress

extern "C" int standin_unsupported();

namespace standin {
namespace {

struct Revision {
  const char* name;
  int since;
  const char* suffix;
};

// The calls whose parameters changed, newest first. Every other call has one form since CUDA 3.2.
const Revision kRevisions[] = {
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxCreate", 3020, "_v2"},
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxGetDevice", 2000, ""},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuCtxSynchronize", 2000, ""},
    {"cuDeviceGetUuid", 11040, "_v2"},
    {"cuDeviceGetUuid", 9020, ""},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuGetProcAddress", 11030, ""},
    {"cuLaunchHostFunc", 13010, "_v2"},
    {"cuLaunchHostFunc", 10000, ""},
    {"cuStreamBeginCapture", 10010, "_v2"},
    {"cuStreamGetCaptureInfo", 12030, "_v3"},
    {"cuStreamGetCaptureInfo", 11030, "_v2"},
    {"cuStreamGetCtx", 12050, "_v2"},
    {"cuStreamGetCtx", 9020, ""},
};

void* own_symbol(const std::string& name) {
  static void* const library = [] {
    Dl_info self;
    dladdr(kRevisions, &self);
    return dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }();
  return dlsym(library, name.c_str());
}

void* find(const std::string& name, int version, CUdriverProcAddressQueryResult& status) {
  status = CU_GET_PROC_ADDRESS_SUCCESS;
  for (const Revision& revision : kRevisions) {
    if (name != revision.name) continue;
    bool old_enough = version >= revision.since;
    status = old_enough ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (old_enough) return own_symbol(name + revision.suffix);
  }
  if (status != CU_GET_PROC_ADDRESS_SUCCESS) return nullptr;

  void* found = nullptr;
  for (const char* suffix : {"", "_v2", "_v3"}) {
    void* symbol = own_symbol(name + suffix);
    if (symbol && (!found || found == reinterpret_cast<void*>(standin_unsupported))) found = symbol;
  }
  if (!found) status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return found;
}

// The same call, with the null stream meaning the per-thread default stream.
template <auto function>
struct PerThread;

template <class... Types, CUresult (*function)(Types...)>
struct PerThread<function> {
  static CUresult entry(Types... arguments) {
    this_thread().null_means_per_thread = true;
    CUresult result = function(arguments...);
    this_thread().null_means_per_thread = false;
    return result;
  }
};

template <auto... functions>
void* swap_for_per_thread(void* symbol) {
  ((symbol = symbol == reinterpret_cast<void*>(functions)
                 ? reinterpret_cast<void*>(PerThread<functions>::entry)
                 : symbol),
   ...);
  return symbol;
}

void* per_thread_form(void* symbol) {
  return swap_for_per_thread<
      cuMemcpy, cuMemcpyAsync, cuMemcpyHtoD, cuMemcpyHtoDAsync, cuMemcpyDtoH, cuMemcpyDtoHAsync,
      cuMemcpyDtoD, cuMemcpyDtoDAsync, cuMemcpyPeer, cuMemcpyPeerAsync, cuMemcpy2D,
      cuMemcpy2DUnaligned, cuMemcpy2DAsync, cuMemcpy3D, cuMemcpy3DAsync, cuMemsetD8, cuMemsetD16,
      cuMemsetD32, cuMemsetD8Async, cuMemsetD16Async, cuMemsetD32Async, cuMemAllocAsync,
      cuMemFreeAsync, cuStreamQuery, cuStreamSynchronize, cuStreamWaitEvent, cuStreamGetId,
      cuStreamAddCallback, cuStreamWaitValue32, cuStreamWriteValue32, cuStreamBeginCapture,
      cuStreamEndCapture, cuStreamIsCapturing, cuStreamGetCaptureInfo, cuEventRecord,
      cuEventRecordWithFlags, cuLaunchHostFunc, cuLaunchKernel>(symbol);
}

}  // namespace

// As in CUDA 12 and later, a missing symbol is a success with a null pointer.
API CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                                 CUdriverProcAddressQueryResult* status_out) {
  if (!name || !function) return CUDA_ERROR_INVALID_VALUE;
  CUdriverProcAddressQueryResult status;
  *function = find(name, version, status);
  if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) *function = per_thread_form(*function);
  if (status_out) *status_out = status;
  return CUDA_SUCCESS;
}

API CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
  CUresult result = cuGetProcAddress_v2(name, function, version, flags, nullptr);
  return result == CUDA_SUCCESS && !*function ? CUDA_ERROR_NOT_FOUND : result;
}

}  // namespace standin
