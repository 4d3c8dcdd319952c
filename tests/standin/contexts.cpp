// Primary and created contexts, and each thread's stack of them.
#include <unistd.h>

#include "streams.h"

namespace standin {
namespace {

// Destroyed contexts stay here, since any thread's stack may still name them.
auto& contexts = *new std::set<Context*>;
Context* primaries[kDeviceCount];

Context& new_context(CUdevice device) {
  auto* context = new Context;
  context->device = device;
  contexts.insert(context);
  return *context;
}

Context& primary_of(CUdevice device) {
  Context*& primary = primaries[physical_device(device)];
  if (!primary) {
    primary = &new_context(device);
    primary->primary = true;
  }
  return *primary;
}

void require_device_available() {
  require(!settings.exclusive_of || settings.exclusive_of == getpid(),
          CUDA_ERROR_DEVICE_UNAVAILABLE);
}

void reset(Context& context) {
  drain(context);
  drop_streams(context);
  drop_events(context);
  drop_modules(context);
  drop_device_memory(context);
  drop_host_memory(context);
  for (Context* other : contexts) other->peers.erase(&context);
  context.peers.clear();
  context.fault = CUDA_SUCCESS;
}

void release(Context& context) {
  require(context.users > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (context.users == 1) reset(context);
  --context.users;
}

Context& known_context(CUcontext handle) {
  auto* context = reinterpret_cast<Context*>(handle);
  require(contexts.contains(context), CUDA_ERROR_INVALID_CONTEXT);
  return *context;
}

Context& top_context() {
  auto& stack = this_thread().contexts;
  require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  return context_of(handle_of(stack.back()));
}

}  // namespace

Context& context_of(CUcontext handle) {
  Context& context = known_context(handle);
  require(context.users > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

Context& current_context() {
  Context& context = top_context();
  require_healthy(context);
  return context;
}

API CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call([&] {
    Context& context = primary_of(device);
    require_device_available();
    if (!context.users) require_free_memory();
    store(handle, handle_of(&context));
    ++context.users;
  });
}

API CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call([&] { release(primary_of(device)); });
}

API CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return call([&] { reset(primary_of(device)); });
}

API CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return call([&] { primary_of(device).flags = flags; });
}

API CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call([&] {
    store(flags, primary_of(device).flags);
    store(active, primary_of(device).users > 0);
  });
}

API CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  return call([&] {
    require(handle);
    physical_device(device);
    require_device_available();
    Context& context = new_context(device);
    context.flags = flags;
    context.users = 1;
    this_thread().contexts.push_back(&context);
    *handle = handle_of(&context);
  });
}

API CUresult cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam*, int, unsigned flags,
                            CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

API CUresult cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams*, unsigned flags,
                            CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

API CUresult cuCtxDestroy(CUcontext handle) {
  return call([&] {
    Context& context = context_of(handle);
    require(!context.primary, CUDA_ERROR_INVALID_CONTEXT);
    context.users = 1;
    release(context);
    auto& stack = this_thread().contexts;
    if (!stack.empty() && stack.back() == &context) stack.pop_back();
  });
}

API CUresult cuCtxAttach(CUcontext* handle, unsigned) {
  return call([&] {
    store(handle, handle_of(&top_context()));
    ++top_context().users;
  });
}

API CUresult cuCtxDetach(CUcontext handle) {
  return call([&] {
    Context& context = top_context();
    require(handle_of(&context) == handle, CUDA_ERROR_INVALID_CONTEXT);
    release(context);
    if (!context.users) this_thread().contexts.pop_back();
  });
}

API CUresult cuCtxPushCurrent(CUcontext handle) {
  return call([&] { this_thread().contexts.push_back(&context_of(handle)); });
}

API CUresult cuCtxPopCurrent(CUcontext* handle) {
  return call([&] {
    auto& stack = this_thread().contexts;
    require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    if (handle) *handle = handle_of(stack.back());
    stack.pop_back();
  });
}

API CUresult cuCtxSetCurrent(CUcontext handle) {
  return call([&] {
    Context* context = handle ? &known_context(handle) : nullptr;
    auto& stack = this_thread().contexts;
    if (!stack.empty()) stack.pop_back();
    if (context) stack.push_back(context);
  });
}

API CUresult cuCtxGetCurrent(CUcontext* handle) {
  return call([&] {
    auto& stack = this_thread().contexts;
    store(handle, handle_of(stack.empty() ? nullptr : stack.back()));
  });
}

API CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return call([&] { store(device, (handle ? context_of(handle) : top_context()).device); });
}

API CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

}  // namespace standin
