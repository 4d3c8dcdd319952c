// Copies. Each returns as early as CUDA's "API synchronization behavior" allows, so even
// cuMemcpyDtoD, and cuMemcpyHtoD from pageable memory, return before the bytes have arrived.
#include <cstring>

#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

enum Expect { kAnywhere, kOnDevice, kOnHost };
enum Mode { kSync, kAsync };

struct Extent {
  size_t width, height = 1, depth = 1;
};

struct Side {
  CUdeviceptr address;
  Expect expect = kAnywhere;
  size_t row_pitch = 0, slice_pitch = 0;
};

Side device(CUdeviceptr address) { return {address, kOnDevice}; }
Side host(const void* pointer) { return {CUdeviceptr(pointer), kOnHost}; }

Span locate_side(const Side& side, Extent extent) {
  require(extent.height == 1 || side.row_pitch >= extent.width);
  size_t last_row = (extent.depth - 1) * side.slice_pitch + (extent.height - 1) * side.row_pitch;
  Span span = locate(side.address, last_row + extent.width);
  require(side.expect != kOnDevice || span.place != kPageable);
  require(side.expect != kOnHost || span.place != kDevice);
  return span;
}

void move_rows(char* to, const Side& to_side, const char* from, const Side& from_side,
               Extent extent) {
  for (size_t slice = 0; slice < extent.depth; ++slice)
    for (size_t row = 0; row < extent.height; ++row)
      memmove(to + slice * to_side.slice_pitch + row * to_side.row_pitch,
              from + slice * from_side.slice_pitch + row * from_side.row_pitch, extent.width);
}

// Copies pageable memory aside, and points `side` and `span` at that copy.
std::shared_ptr<char[]> stage(Side& side, Span& span, Extent extent) {
  Side packed = {0, kOnHost, extent.width, extent.width * extent.height};
  std::shared_ptr<char[]> staging(new char[packed.slice_pitch * extent.depth]);
  move_rows(staging.get(), packed, span.bytes, side, extent);
  side = packed;
  span.bytes = staging.get();
  return staging;
}

Work kind_of(Place to, Place from) {
  if (to == kDevice) return from == kDevice ? kCopy : kUpload;
  return from == kDevice ? kDownload : kOther;
}

void copy_now(Side to_side, Side from_side, Extent extent, Mode mode, CUstream handle) {
  current_context();
  auto stream = stream_of(handle);
  if (!extent.width || !extent.height || !extent.depth) return;
  Span to = locate_side(to_side, extent), from = locate_side(from_side, extent);
  Work kind = kind_of(to.place, from.place);
  bool staged = kind == kUpload && from.place == kPageable;
  bool blocks_host =
      to.place == kPageable || kind == kOther || (mode == kSync && kind != kCopy && !staged);
  if (staged && mode == kSync) synchronize(*stream);
  if (blocks_host) forbid_waiting_for(*stream);

  auto staging = staged ? stage(from_side, from, extent) : nullptr;
  auto completion = enqueue(*stream, kind, [=, keep_alive = staging] {
    run_as_device([&] { move_rows(to.bytes, to_side, from.bytes, from_side, extent); });
  });
  if (!blocks_host) return;
  wait_for({completion});
  require_healthy(*stream->context);
}

CUresult copy(Side to, Side from, size_t size, Mode mode, CUstream stream = nullptr) {
  return call([&] { copy_now(to, from, {size}, mode, stream); });
}

CUresult copy_peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                   size_t size, Mode mode, CUstream stream) {
  return call([&] {
    for (auto [address, handle] : {std::pair{to, to_context}, std::pair{from, from_context}}) {
      const Context& context = context_of(handle);
      const Block* block = containing(blocks, address);
      require(block && (block->context == &context || block->device == context.device));
    }
    copy_now(device(to), device(from), {size}, mode, stream);
  });
}

Side strided(CUmemorytype type, const void* pointer, CUdeviceptr address, size_t pitch, size_t x,
             size_t y) {
  require(type != CU_MEMORYTYPE_ARRAY, CUDA_ERROR_NOT_SUPPORTED);
  Side side = type == CU_MEMORYTYPE_HOST     ? host(pointer)
              : type == CU_MEMORYTYPE_DEVICE ? device(address)
                                             : Side{address};
  side.address += y * pitch + x;
  side.row_pitch = pitch;
  return side;
}

void add_slices(Side& side, size_t rows, size_t z) {
  side.slice_pitch = side.row_pitch * rows;
  side.address += z * side.slice_pitch;
}

template <class Request>
CUresult copy_strided(const Request* request, Mode mode, CUstream stream) {
  return call([&] {
    require(request);
    Side to = strided(request->dstMemoryType, request->dstHost, request->dstDevice,
                      request->dstPitch, request->dstXInBytes, request->dstY);
    Side from = strided(request->srcMemoryType, request->srcHost, request->srcDevice,
                        request->srcPitch, request->srcXInBytes, request->srcY);
    Extent extent = {request->WidthInBytes, request->Height};
    if constexpr (std::is_same_v<Request, CUDA_MEMCPY3D>) {
      add_slices(to, request->dstHeight, request->dstZ);
      add_slices(from, request->srcHeight, request->srcZ);
      extent.depth = request->Depth;
    }
    copy_now(to, from, extent, mode, stream);
  });
}

}  // namespace

API CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy({to}, {from}, size, kSync);
}
API CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy({to}, {from}, size, kAsync, stream);
}
API CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return copy(device(to), host(from), size, kSync);
}
API CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(device(to), host(from), size, kAsync, stream);
}
API CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return copy(host(to), device(from), size, kSync);
}
API CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(host(to), device(from), size, kAsync, stream);
}
API CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(device(to), device(from), size, kSync);
}
API CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(device(to), device(from), size, kAsync, stream);
}
API CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                          CUcontext from_context, size_t size) {
  return copy_peer(to, to_context, from, from_context, size, kSync, nullptr);
}
API CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                               CUcontext from_context, size_t size, CUstream stream) {
  return copy_peer(to, to_context, from, from_context, size, kAsync, stream);
}
API CUresult cuMemcpy2D(const CUDA_MEMCPY2D* request) {
  return copy_strided(request, kSync, nullptr);
}
API CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* request) { return cuMemcpy2D(request); }
API CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* request, CUstream stream) {
  return copy_strided(request, kAsync, stream);
}
API CUresult cuMemcpy3D(const CUDA_MEMCPY3D* request) {
  return copy_strided(request, kSync, nullptr);
}
API CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* request, CUstream stream) {
  return copy_strided(request, kAsync, stream);
}

}  // namespace standin
