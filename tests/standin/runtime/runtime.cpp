// The public calls of the CUDA runtime that torch's allocator, streams, events, copies and graph
// captures make, passed on to the stand-in driver. The real runtime cannot run on that driver, so
// this library is preloaded in front of it. Its only kernel is that of `torch.cuda._sleep`.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdio>

namespace {

constexpr size_t kCyclesAMicrosecond = 2000;

struct LaunchSizes {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};
thread_local LaunchSizes next_launch;

// The two sets of error codes agree on all that the stand-in gives.
cudaError_t translated(CUresult result) { return cudaError_t(result); }

bool has_context() {
  CUcontext context = nullptr;
  cuInit(0);
  cuCtxGetCurrent(&context);
  return context;
}

void ensure_context() {
  if (!has_context()) cudaSetDevice(0);
}

CUresult copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, CUstream stream) {
  if (kind == cudaMemcpyHostToDevice)
    return cuMemcpyHtoDAsync(CUdeviceptr(to), from, bytes, stream);
  if (kind == cudaMemcpyDeviceToHost)
    return cuMemcpyDtoHAsync(to, CUdeviceptr(from), bytes, stream);
  return cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream);
}

}  // namespace

#define FORWARD(signature, driver_call) \
  cudaError_t signature {               \
    ensure_context();                   \
    return translated(driver_call);     \
  }

extern "C" {

// Devices

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return translated(cuDriverGetVersion(version)); }

cudaError_t cudaGetDeviceCount(int* count) {
  cuInit(0);
  return translated(cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return has_context() ? translated(cuCtxGetDevice(device)) : cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  CUcontext context;
  cuInit(0);
  const CUresult result = cuDevicePrimaryCtxRetain(&context, device);
  return translated(result ? result : cuCtxSetCurrent(context));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  properties->major = 8;
  properties->multiProcessorCount = 1;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  cuDeviceTotalMem(&properties->totalGlobalMem, device);
  return translated(cuDeviceGetName(properties->name, sizeof properties->name, device));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* found) {
  return translated(
      cuGetProcAddress(name, function, version, flags, (CUdriverProcAddressQueryResult*)found));
}

FORWARD(cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device),
        cuDeviceGetAttribute(value, CUdevice_attribute(attribute), device))
FORWARD(cudaDeviceGetStreamPriorityRange(int* least, int* greatest),
        cuCtxGetStreamPriorityRange(least, greatest))
FORWARD(cudaDeviceSynchronize(), cuCtxSynchronize())

// Memory

FORWARD(cudaMalloc(void** memory, size_t bytes), cuMemAlloc((CUdeviceptr*)memory, bytes))
FORWARD(cudaFree(void* memory), memory ? cuMemFree(CUdeviceptr(memory)) : CUDA_SUCCESS)
FORWARD(cudaMemGetInfo(size_t* free, size_t* total), cuMemGetInfo(free, total))
FORWARD(cudaHostAlloc(void** memory, size_t bytes, unsigned flags),
        cuMemHostAlloc(memory, bytes, flags))
FORWARD(cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                        cudaStream_t stream),
        copy(to, from, bytes, kind, stream))
FORWARD(cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream),
        cuMemsetD8Async(CUdeviceptr(memory), value, bytes, stream))

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  ensure_context();
  *attributes = {};
  attributes->devicePointer = const_cast<void*>(pointer);
  const auto address = CUdeviceptr(pointer);
  if (!cuPointerGetAttribute(&attributes->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address))
    cuPointerGetAttribute(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  return cudaSuccess;
}

// Streams and events

FORWARD(cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority),
        cuStreamCreateWithPriority(stream, flags, priority))
FORWARD(cudaStreamGetPriority(cudaStream_t stream, int* priority),
        cuStreamGetPriority(stream, priority))
FORWARD(cudaStreamSynchronize(cudaStream_t stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamQuery(cudaStream_t stream), cuStreamQuery(stream))
FORWARD(cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags),
        cuStreamWaitEvent(stream, event, flags))
FORWARD(cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags), cuEventCreate(event, flags))
FORWARD(cudaEventRecord(cudaEvent_t event, cudaStream_t stream), cuEventRecord(event, stream))
FORWARD(cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags),
        cuEventRecordWithFlags(event, stream, flags))
FORWARD(cudaEventQuery(cudaEvent_t event), cuEventQuery(event))
FORWARD(cudaEventSynchronize(cudaEvent_t event), cuEventSynchronize(event))
FORWARD(cudaEventDestroy(cudaEvent_t event), cuEventDestroy(event))
FORWARD(cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end),
        cuEventElapsedTime(milliseconds, start, end))

// Captures. As in the driver, a graph is empty and cannot be launched.

FORWARD(cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode),
        cuStreamBeginCapture(stream, CUstreamCaptureMode(mode)))
FORWARD(cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph),
        cuStreamEndCapture(stream, graph))
FORWARD(cudaGraphDestroy(cudaGraph_t graph), cuGraphDestroy(graph))
FORWARD(cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status),
        cuStreamIsCapturing(stream, (CUstreamCaptureStatus*)status))
FORWARD(cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                 unsigned long long* id, cudaGraph_t* graph,
                                 const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                 size_t* count),
        cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus*)status, (cuuint64_t*)id, graph,
                               nodes, (const CUgraphEdgeData**)edges, count))
FORWARD(cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode),
        cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode*)mode))

cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) {
  *count = 0;
  return cudaSuccess;
}

// Launches, by the calls that nvcc makes of `kernel<<<...>>>`.

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  next_launch = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void** stream) {
  *grid = next_launch.grid, *block = next_launch.block;
  *shared_bytes = next_launch.shared_bytes, *stream = next_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

// Only `_sleep` is launched with a single thread. Its argument is a number of cycles.
cudaError_t __cudaLaunchKernel(const void*, dim3 grid, dim3 block, void** arguments, size_t,
                               cudaStream_t stream) {
  if (grid.x * block.x != 1) {
    fputs("stand-in: torch launched a kernel other than _sleep; compute on the host\n", stderr);
    _exit(70);
  }
  ensure_context();
  const auto sleep = [](void* cycles) { usleep(size_t(cycles) / kCyclesAMicrosecond); };
  return translated(cuLaunchHostFunc(stream, sleep, *static_cast<void**>(arguments[0])));
}

}  // extern "C"
