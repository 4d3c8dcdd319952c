// What an address points to.
#include "memory.h"

namespace standin {
namespace {

// All zero for pageable memory, which is what cuPointerGetAttributes reports for it.
struct Description {
  CUdeviceptr address = 0;
  CUdeviceptr base = 0;
  size_t size = 0;
  Context* context = nullptr;
  CUdevice device = CU_DEVICE_INVALID;
  unsigned type = 0;
  uintptr_t id = 0;
  bool exportable = false;
};

Description describe(CUdeviceptr address) {
  if (const Block* block = containing(blocks, address))
    return {address,       block->base,          block->size, block->context,
            block->device, CU_MEMORYTYPE_DEVICE, block->id,   !block->pooled && !block->opened};
  if (const Pinned* region = containing(pinned, address))
    return {address,
            region->base,
            region->size,
            region->context,
            region->context->device,
            CU_MEMORYTYPE_HOST,
            region->base};
  return {};
}

template <class T>
void answer(void* destination, T value) {
  store(static_cast<T*>(destination), value);
}

void read_attribute(void* value, CUpointer_attribute attribute, const Description& pointer) {
  bool on_host = pointer.type == CU_MEMORYTYPE_HOST;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer(value, handle_of(pointer.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer(value, pointer.type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer(value, pointer.address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer(value, on_host ? pointer.address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return answer(value, pointer.id);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer(value, pointer.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer(value, pointer.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer(value, pointer.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return answer<int>(value, pointer.type != 0);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return answer<int>(value, pointer.exportable && settings.ipc_export);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return answer<int>(value, 0);
    default:
      throw CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

Span locate(CUdeviceptr address, size_t size) {
  Description pointer = describe(address);
  if (!pointer.type) {
    require(address && !in_device_range(address));
    return {reinterpret_cast<char*>(address), kPageable};
  }
  require(size <= pointer.base + pointer.size - address);
  if (pointer.type == CU_MEMORYTYPE_DEVICE) return {shadow_of(address), kDevice};
  return {reinterpret_cast<char*>(address), kPinned};
}

API CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute,
                                   CUdeviceptr address) {
  return call([&] {
    Description pointer = describe(address);
    require(pointer.type);
    require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || pointer.type == CU_MEMORYTYPE_HOST);
    read_attribute(value, attribute, pointer);
  });
}

API CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                    CUdeviceptr address) {
  return call([&] {
    require(attributes && values);
    for (unsigned index = 0; index < count; ++index)
      read_attribute(values[index], attributes[index], describe(address));
  });
}

API CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return call([&] {
    current_context();
    Description pointer = describe(address);
    require(pointer.type, CUDA_ERROR_NOT_FOUND);
    if (base) *base = pointer.base;
    if (size) *size = pointer.size;
  });
}

}  // namespace standin
