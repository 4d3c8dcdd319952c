// The stream entry points.
#include "streams.h"

#include <unistd.h>

#include <algorithm>

#include "memory.h"

namespace standin {
namespace {

auto& streams = *new Handles<CUstream, Stream>;

std::shared_ptr<Stream> default_stream(bool per_thread) {
  Context& context = current_context();
  auto& stream = per_thread ? this_thread().default_streams[&context] : context.legacy;
  if (!stream) stream = std::make_shared<Stream>(context);
  return stream;
}

void enqueue_host_function(CUstream handle, Action function) {
  enqueue(*stream_of(handle), kOther, [function] {
    this_thread().in_host_function = true;
    function();
    this_thread().in_host_function = false;
  });
}

bool satisfies(uint32_t found, uint32_t value, unsigned condition) {
  switch (condition) {
    case CU_STREAM_WAIT_VALUE_EQ:
      return found == value;
    case CU_STREAM_WAIT_VALUE_AND:
      return found & value;
    case CU_STREAM_WAIT_VALUE_NOR:
      return ~(found | value);
    default:
      return int32_t(found - value) >= 0;
  }
}

uint32_t* word_at(CUdeviceptr address) {
  Span span = locate(address, sizeof(uint32_t));
  require(span.place != kPageable && address % sizeof(uint32_t) == 0);
  return reinterpret_cast<uint32_t*>(span.bytes);
}

}  // namespace

std::shared_ptr<Stream> stream_of(CUstream handle) {
  if (!handle) return default_stream(this_thread().null_means_per_thread);
  if (handle == CU_STREAM_LEGACY) return default_stream(false);
  if (handle == CU_STREAM_PER_THREAD) return default_stream(true);
  if (settings.crash_on_stale_stream && !streams.live.contains(handle)) abort();
  auto stream = streams.at(handle);
  require_healthy(*stream->context);
  return stream;
}

void drop_streams(Context& context) {
  for (auto& [handle, stream] : streams.live)
    if (stream->context == &context) abandon_capture(*stream);
  streams.drop_all_of(context);
}

size_t live_streams() { return streams.live.size(); }

API CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return call([&] {
    auto stream = std::make_shared<Stream>(current_context(), flags);
    require(flags <= CU_STREAM_NON_BLOCKING);
    stream->priority = std::clamp(priority, kGreatestPriority, 0);
    streams.add(handle, stream);
  });
}

API CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return cuStreamCreateWithPriority(handle, flags, 0);
}

API CUresult cuStreamDestroy(CUstream handle) {
  return call([&] {
    auto stream = streams.at(handle);
    abandon_capture(*stream);
    streams.live.erase(handle);
    require_healthy(*stream->context);
  });
}

API CUresult cuStreamQuery(CUstream handle) {
  return call([&] {
    auto stream = stream_of(handle);
    forbid_waiting_for(*stream);
    require(all_done(pending_work(*stream)), CUDA_ERROR_NOT_READY);
  });
}

API CUresult cuStreamSynchronize(CUstream handle) {
  return call([&] { synchronize(*stream_of(handle)); });
}

API CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return call([&] { store(flags, stream_of(handle)->flags); });
}

API CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return call([&] { store(priority, stream_of(handle)->priority); });
}

API CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return call([&] { store(id, stream_of(handle)->id); });
}

API CUresult cuStreamGetDevice(CUstream handle, CUdevice* device) {
  return call([&] { store(device, stream_of(handle)->context->device); });
}

API CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return call([&] { store(context, handle_of(stream_of(handle)->context)); });
}

API CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  if (green) *green = nullptr;
  return cuStreamGetCtx(handle, context);
}

API CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  return call([&] {
    require(function);
    enqueue_host_function(handle, [=] { function(data); });
  });
}

API CUresult cuLaunchHostFunc_v2(CUstream handle, CUhostFn function, void* data, unsigned) {
  return cuLaunchHostFunc(handle, function, data);
}

API CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data,
                                 unsigned flags) {
  return call([&] {
    require(callback && flags == 0);
    enqueue_host_function(handle, [=] { callback(handle, CUDA_SUCCESS, data); });
  });
}

API CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value,
                                 unsigned flags) {
  return call([&] {
    auto stream = stream_of(handle);
    uint32_t* word = word_at(address);
    unsigned condition = flags & ~CU_STREAM_WAIT_VALUE_FLUSH;
    require(condition <= CU_STREAM_WAIT_VALUE_NOR);
    Action poll = [=] {
      while (!satisfies(__atomic_load_n(word, __ATOMIC_ACQUIRE), value, condition)) usleep(200);
    };
    enqueue(*stream, kOther, [poll] { run_as_device(poll); });
  });
}

API CUresult cuStreamWriteValue32(CUstream handle, CUdeviceptr address, cuuint32_t value,
                                  unsigned) {
  return call([&] {
    auto stream = stream_of(handle);
    Action write = [word = word_at(address), value] {
      __atomic_store_n(word, value, __ATOMIC_RELEASE);
    };
    enqueue(*stream, kOther, [write] { run_as_device(write); });
  });
}

}  // namespace standin
