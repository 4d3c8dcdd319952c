// Pinned host memory. Nothing is really locked: being pinned decides when a copy reads it.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

bool overlaps_pinned(CUdeviceptr base, size_t size) {
  auto next = pinned.lower_bound(base);
  return containing(pinned, base) || (next != pinned.end() && next->first - base < size);
}

bool is_mapped(CUdeviceptr base, size_t size) {
  size_t lead = base % getpagesize();
  return msync(reinterpret_cast<void*>(base - lead), size + lead, MS_ASYNC) == 0;
}

void free_if_allocated(const Pinned& region) {
  if (!region.registered) munmap(reinterpret_cast<void*>(region.base), region.size);
}

void unpin(void* pointer, bool registered, CUresult if_unknown) {
  current_context();
  forbid_unsafe_call();
  auto find = [&]() -> Pinned& {
    auto found = pinned.find(CUdeviceptr(pointer));
    require(found != pinned.end() && found->second.registered == registered, if_unknown);
    return found->second;
  };
  drain(*find().context);
  free_if_allocated(find());
  pinned.erase(CUdeviceptr(pointer));
}

const Pinned& pinned_at(void* pointer) {
  current_context();
  const Pinned* region = containing(pinned, CUdeviceptr(pointer));
  require(region);
  return *region;
}

}  // namespace

void drop_host_memory(Context& context) {
  std::erase_if(pinned, [&](auto& entry) {
    bool owned = entry.second.context == &context;
    if (owned) free_if_allocated(entry.second);
    return owned;
  });
}

size_t live_registrations() { return pinned.size(); }

API CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return call([&] {
    Context& context = current_context();
    require(pointer && size > 0);
    forbid_unsafe_call();
    void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(bytes != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    *pointer = memset(bytes, kPoison, size);
    pinned[CUdeviceptr(bytes)] = {CUdeviceptr(bytes), size, &context, flags, false};
  });
}

API CUresult cuMemAllocHost(void** pointer, size_t size) {
  return cuMemHostAlloc(pointer, size, 0);
}

API CUresult cuMemFreeHost(void* pointer) {
  return call([&] {
    if (pointer) unpin(pointer, false, CUDA_ERROR_INVALID_VALUE);
  });
}

API CUresult cuMemHostRegister(void* pointer, size_t size, unsigned flags) {
  return call([&] {
    Context& context = current_context();
    auto base = CUdeviceptr(pointer);
    require(size > 0 && !in_device_range(base) && is_mapped(base, size));
    require(!overlaps_pinned(base, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    forbid_unsafe_call();
    pinned[base] = {base, size, &context, flags, true};
  });
}

API CUresult cuMemHostUnregister(void* pointer) {
  return call([&] { unpin(pointer, true, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED); });
}

API CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return call([&] {
    pinned_at(pointer);
    require(flags == 0);
    store(address, CUdeviceptr(pointer));
  });
}

API CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  return call([&] { store(flags, pinned_at(pointer).flags); });
}

}  // namespace standin
