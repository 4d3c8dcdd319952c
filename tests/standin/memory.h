// Device memory is a slice of one sparse memfd per process, so nothing outlives its users.
//
//   device range:  | unmapped, always: the addresses that the program sees              |
//   shadow range:  | gap | block | gap | block | ...    the same offsets, really mapped |
//
// Copies and kernels add kRangeBytes to a device pointer. The distance between two blocks is the
// same in both ranges, and a stray access lands in a gap.
#pragma once

#include <sys/types.h>

#include "driver.h"

namespace standin {

constexpr size_t kRangeBytes = size_t(128) << 30;
constexpr unsigned char kPoison = 0xff;  // NaN in every float type

// Where a block's bytes are. This is also the content of an IPC handle.
struct Origin {
  uint64_t token;  // also in the file just before the block, for as long as the block lives
  uint64_t offset;
  uint64_t size;
  pid_t process;
  int file;
  int physical_device;
};

struct Block {
  CUdeviceptr base;
  size_t size;
  Context* context;
  CUdevice device;
  Origin origin;
  uintptr_t id = next_id();
  bool pooled = false;
  int opened = 0;  // the reference count of an import; 0 for the process's own memory
};

struct Pinned {
  CUdeviceptr base;
  size_t size;
  Context* context;
  unsigned flags;
  bool registered;  // rather than allocated by the driver
};

inline auto& blocks = *new std::map<CUdeviceptr, Block>;
inline auto& pinned = *new std::map<CUdeviceptr, Pinned>;

template <class Region>
Region* containing(std::map<CUdeviceptr, Region>& regions, CUdeviceptr address) {
  auto next = regions.upper_bound(address);
  if (next == regions.begin()) return nullptr;
  Region& region = std::prev(next)->second;
  return address - region.base < region.size ? &region : nullptr;
}

bool in_device_range(CUdeviceptr address);
inline char* shadow_of(CUdeviceptr address) {
  return reinterpret_cast<char*>(address + kRangeBytes);
}

// Maps `origin`, which is open as `file`, at a device address that has not been used lately.
Block& map_import(const Origin& origin, int file, Context& context, CUdevice device);
void unmap(Block& block);

bool token_matches(int file, const Origin& origin);
void mark_imported(int file, const Origin& origin);

enum Place { kDevice, kPinned, kPageable };

struct Span {
  char* bytes;
  Place place;
};

// Refuses a range that is only partly inside a block or a pinned region.
Span locate(CUdeviceptr address, size_t size);

}  // namespace standin
