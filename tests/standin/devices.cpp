// The two devices, and which of them CUDA_VISIBLE_DEVICES shows.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include "driver.h"

#undef cuDeviceGetUuid

namespace standin {
namespace {

const char* const kUuids[kDeviceCount] = {"GPU-a0a0a0a0-57a4-4d14-8000-000000000000",
                                          "GPU-b1b1b1b1-57a4-4d14-8000-000000000001"};

int device_named(const std::string& name) {
  for (int device = 0; device < kDeviceCount; ++device) {
    bool by_uuid = name.size() > strlen("GPU-") && std::string(kUuids[device]).starts_with(name);
    if (by_uuid || name == std::to_string(device)) return device;
  }
  return -1;
}

int pci_bus(CUdevice device) { return physical_device(device) + 1; }

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return kComputeMajor;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return kComputeMinor;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
      return 64 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
      return 512;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return 1'000'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return 2;
    case CU_DEVICE_ATTRIBUTE_GPU_OVERLAP:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return pci_bus(device);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return settings.exclusive_of ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
    default:
      return 0;
  }
}

}  // namespace

// Like the real driver, stops at the first entry that names no device.
std::vector<int> visible_devices(const char* list) {
  if (!list) return {0, 1};
  std::vector<int> visible;
  while (*list) {
    size_t length = strcspn(list, ",");
    int device = device_named(std::string(list, length));
    if (device < 0) break;
    if (std::count(visible.begin(), visible.end(), device)) return {};
    visible.push_back(device);
    list += length + (list[length] == ',');
  }
  return visible;
}

int physical_device(CUdevice device) {
  require(device >= 0 && size_t(device) < settings.visible.size(), CUDA_ERROR_INVALID_DEVICE);
  return settings.visible[device];
}

API CUresult cuDeviceGetCount(int* count) {
  return call([&] { store(count, settings.visible.size()); });
}

API CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] {
    physical_device(ordinal);
    store(device, ordinal);
  });
}

API CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call([&] {
    require(name && length > 0);
    snprintf(name, length, "gpuload stand-in %d", physical_device(device));
  });
}

API CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return call([&] {
    require(uuid);
    const char* digits = kUuids[physical_device(device)] + strlen("GPU");
    for (char& byte : uuid->bytes) {
      digits += *digits == '-';
      sscanf(digits, "%2hhx", reinterpret_cast<unsigned char*>(&byte));
      digits += 2;
    }
  });
}

// The older call names the card that a MIG instance is part of.
API CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return cuDeviceGetUuid_v2(uuid, settings.mig ? 0 : device);
}

API CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    physical_device(device);
    require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    store(value, attribute_of(device, attribute));
  });
}

API CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  return call([&] {
    physical_device(device);
    store(major, kComputeMajor);
    store(minor, kComputeMinor);
  });
}

API CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call([&] {
    physical_device(device);
    store(bytes, settings.memory_bytes);
  });
}

API CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
  return call([&] {
    require(text && length > 0);
    snprintf(text, length, "0000:%02X:00.0", pci_bus(device));
  });
}

API CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char* text) {
  return call([&] {
    unsigned bus;
    require(text && sscanf(text, "%*x:%x:", &bus) == 1);
    CUdevice candidate = 0;
    while (pci_bus(candidate) != int(bus)) ++candidate;
    store(device, candidate);
  });
}

API CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call(
      [&] { store(can, physical_device(device) != physical_device(peer) && settings.peer); });
}

}  // namespace standin
