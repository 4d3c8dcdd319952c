// Allocating and freeing device memory.
#include "memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "streams.h"

namespace standin {
namespace {

constexpr size_t kGapBytes = 64 << 10;  // a multiple of every page size

CUdeviceptr range_start = 0;
int own_file = -1;
size_t bytes_in_use = 0;

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

void* reserve(void* address, size_t size, int flags) {
  return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

void open_ranges() {
  own_file = memfd_create("standin-device", MFD_CLOEXEC);
  void* start = reserve(nullptr, 2 * kRangeBytes, 0);
  if (own_file < 0 || start == MAP_FAILED || ftruncate(own_file, kRangeBytes) != 0)
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "cannot reserve address space for device memory");
  range_start = CUdeviceptr(start);
}

// Goes round the whole range before it reuses an address, so that stale pointers stay invalid.
CUdeviceptr find_room(size_t size) {
  static size_t cursor = kGapBytes;
  if (!range_start) open_ranges();
  size_t needed = round_up(size, kGapBytes) + kGapBytes;
  for (size_t offset : {cursor, kGapBytes}) {
    for (auto& [base, block] : blocks) {
      size_t start = base - range_start;
      if (start >= offset + needed) break;
      offset = std::max(offset, start + round_up(block.size, kGapBytes) + kGapBytes);
    }
    if (offset + needed > kRangeBytes) continue;
    cursor = offset + needed;
    return range_start + offset;
  }
  throw CUDA_ERROR_OUT_OF_MEMORY;
}

Block& map(const Block& block, int file) {
  void* bytes = mmap(shadow_of(block.base), block.size, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED, file, block.origin.offset);
  require(bytes != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  madvise(bytes, block.size, MADV_DONTFORK);
  return blocks.emplace(block.base, block).first->second;
}

off_t token_offset(const Origin& origin) { return origin.offset - sizeof origin.token; }

struct flock lock_on(const Origin& origin, short type) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_start = origin.offset;
  lock.l_len = 1;
  return lock;
}

bool is_imported_elsewhere(const Block& block) {
  struct flock lock = lock_on(block.origin, F_WRLCK);
  return fcntl(own_file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

Block& allocate(size_t size, Context& context) {
  require(size > 0);
  require_free_memory();
  require(size <= settings.memory_bytes - bytes_in_use, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr base = find_room(size);
  Origin origin = {0,        base - range_start, size,
                   getpid(), own_file,           physical_device(context.device)};
  bool marked = getrandom(&origin.token, sizeof origin.token, 0) > 0 &&
                pwrite(own_file, &origin.token, sizeof origin.token, token_offset(origin)) > 0;
  require(marked, CUDA_ERROR_OUT_OF_MEMORY);
  Block& block = map({base, size, &context, context.device, origin}, own_file);
  bytes_in_use += size;
  memset(shadow_of(base), kPoison, size);
  return block;
}

Block& own_block_at(CUdeviceptr base) {
  auto found = blocks.find(base);
  require(found != blocks.end() && !found->second.opened);
  if (is_imported_elsewhere(found->second))
    refuse(CUDA_ERROR_ILLEGAL_STATE, "freeing memory that another process still has open");
  return found->second;
}

}  // namespace

bool in_device_range(CUdeviceptr address) {
  return range_start && address - range_start < kRangeBytes;
}

Block& map_import(const Origin& origin, int file, Context& context, CUdevice device) {
  return map({find_room(origin.size), origin.size, &context, device, origin}, file);
}

void unmap(Block& block) {
  reserve(shadow_of(block.base), block.size, MAP_FIXED);
  if (block.origin.process == getpid()) {
    fallocate(own_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, block.origin.offset - kGapBytes,
              kGapBytes + round_up(block.size, kGapBytes));
    bytes_in_use -= block.size;
  }
  blocks.erase(CUdeviceptr(block.base));
}

bool token_matches(int file, const Origin& origin) {
  uint64_t token = 0;
  return pread(file, &token, sizeof token, token_offset(origin)) > 0 && token == origin.token;
}

// The lock lasts as long as a mapping of `file` does, so it also ends when the importer is killed.
void mark_imported(int file, const Origin& origin) {
  struct flock lock = lock_on(origin, F_RDLCK);
  fcntl(file, F_OFD_SETLK, &lock);
}

void drop_device_memory(Context& context) {
  for (auto next = blocks.begin(); next != blocks.end();) {
    Block& block = (next++)->second;
    if (block.context == &context) unmap(block);
  }
}

size_t live_blocks(bool imported) {
  return std::count_if(blocks.begin(), blocks.end(),
                       [&](auto& entry) { return (entry.second.opened > 0) == imported; });
}

API CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  return call([&] {
    Context& context = current_context();
    require(pointer);
    forbid_unsafe_call();
    *pointer = allocate(size, context).base;
  });
}

API CUresult cuMemAllocPitch(CUdeviceptr* pointer, size_t* pitch, size_t width, size_t height,
                             unsigned) {
  if (!pitch) return CUDA_ERROR_INVALID_VALUE;
  *pitch = round_up(width, 512);
  return cuMemAlloc(pointer, *pitch * height);
}

API CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream stream) {
  return call([&] {
    require(pointer);
    Block& block = allocate(size, *stream_of(stream)->context);
    block.pooled = true;
    *pointer = block.base;
  });
}

API CUresult cuMemFree(CUdeviceptr pointer) {
  return call([&] {
    current_context();
    if (!pointer) return;
    forbid_unsafe_call();
    drain(*own_block_at(pointer).context);
    unmap(own_block_at(pointer));
  });
}

API CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
  return call([&] {
    auto stream = stream_of(handle);
    own_block_at(pointer);
    enqueue(*stream, kOther, [pointer] {
      Locked locked;
      unmap(own_block_at(pointer));
    });
  });
}

API CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call([&] {
    current_context();
    if (free) *free = settings.memory_bytes - bytes_in_use;
    if (total) *total = settings.memory_bytes;
  });
}

}  // namespace standin
