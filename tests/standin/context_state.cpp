// What a context offers once it exists: synchronisation, peer access and properties.
#include "streams.h"

namespace standin {

API CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return call([&] {
    Context& context = handle ? context_of(handle) : current_context();
    forbid_captures_in(context);
    drain(context);
    require_healthy(context);
  });
}

API CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

API CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  return call([&] {
    Context& context = current_context();
    Context& peer = context_of(handle);
    require(flags == 0);
    require(settings.peer && peer.device != context.device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(context.peers.insert(&peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

API CUresult cuCtxDisablePeerAccess(CUcontext handle) {
  return call([&] {
    require(current_context().peers.erase(&context_of(handle)), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
}

API CUresult cuCtxGetFlags(unsigned* flags) {
  return call([&] { store(flags, current_context().flags); });
}

API CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return call([&] {
    handle ? context_of(handle) : current_context();
    store(version, 3020);
  });
}

API CUresult cuCtxGetId(CUcontext handle, unsigned long long* id) {
  return call([&] { store(id, uintptr_t(handle ? &context_of(handle) : &current_context())); });
}

API CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return call([&] { current_context().limits[limit] = value; });
}

API CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return call([&] { store(value, current_context().limits[limit]); });
}

API CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call([&] {
    current_context();
    if (least) *least = 0;
    if (greatest) *greatest = kGreatestPriority;
  });
}

}  // namespace standin
