// Sharing device memory between processes. An importer opens the exporter's memfd through /proc.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "memory.h"

namespace standin {
namespace {

static_assert(sizeof(Origin) <= sizeof(CUipcMemHandle));

struct ExporterFile {
  explicit ExporterFile(const Origin& origin) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", origin.process, origin.file);
    // A stale handle may name some other process's descriptor, which must not be opened.
    char target[64] = {};
    if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:standin-device"))
      descriptor = open(path, O_RDWR | O_CLOEXEC);
  }
  ~ExporterFile() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor = -1;
};

CUdevice ordinal_of(int physical) {
  auto found = std::find(settings.visible.begin(), settings.visible.end(), physical);
  require(found != settings.visible.end(), CUDA_ERROR_INVALID_DEVICE);
  return found - settings.visible.begin();
}

Block* earlier_import(const Origin& origin, const Context& context) {
  for (auto& [base, block] : blocks) {
    bool same_source = block.origin.process == origin.process &&
                       block.origin.physical_device == origin.physical_device;
    if (!same_source || block.context->device != context.device) continue;
    if (block.context != &context)
      refuse(CUDA_ERROR_ALREADY_MAPPED, "only one context per device may open a process's handles");
    if (block.origin.token == origin.token) return &block;
  }
  return nullptr;
}

Block& import_block(const Origin& origin, Context& context, unsigned flags) {
  ExporterFile file(origin);
  require(token_matches(file.descriptor, origin), CUDA_ERROR_INVALID_HANDLE);
  CUdevice device = ordinal_of(origin.physical_device);
  if (device != context.device) {
    require(settings.peer, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(flags & CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  }
  mark_imported(file.descriptor, origin);
  return map_import(origin, file.descriptor, context, device);
}

}  // namespace

API CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr pointer) {
  return call([&] {
    current_context();
    require(settings.ipc_export, CUDA_ERROR_NOT_SUPPORTED);
    const Block* block = containing(blocks, pointer);
    require(handle && block && !block->pooled && !block->opened);
    *handle = {};
    memcpy(handle, &block->origin, sizeof(Origin));
  });
}

API CUresult cuIpcOpenMemHandle(CUdeviceptr* pointer, CUipcMemHandle handle, unsigned flags) {
  return call([&] {
    Context& context = current_context();
    require(pointer && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    require(settings.ipc_open, CUDA_ERROR_NOT_SUPPORTED);
    Origin origin;
    memcpy(&origin, &handle, sizeof origin);
    require(origin.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    Block* block = earlier_import(origin, context);
    if (!block) block = &import_block(origin, context, flags);
    ++block->opened;
    *pointer = block->base;
  });
}

// Does not wait for streams: a copy that is still queued then fails its context.
API CUresult cuIpcCloseMemHandle(CUdeviceptr pointer) {
  return call([&] {
    Context& context = current_context();
    auto found = blocks.find(pointer);
    require(found != blocks.end() && found->second.opened);
    Block& block = found->second;
    require(block.context == &context, CUDA_ERROR_INVALID_CONTEXT);
    if (--block.opened == 0) unmap(block);
  });
}

}  // namespace standin
