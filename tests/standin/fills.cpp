// Memsets. On device memory even those without Async in their name do not block the host.
#include <algorithm>

#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

template <class Element>
CUresult fill(CUdeviceptr address, Element value, size_t count, CUstream handle, bool async) {
  return call([&] {
    current_context();
    auto stream = stream_of(handle);
    if (!count) return;
    require(count <= SIZE_MAX / sizeof(Element) && address % sizeof(Element) == 0);
    Span span = locate(address, count * sizeof(Element));
    require(span.place != kPageable);
    enqueue(*stream, kOther, [=] {
      run_as_device([&] { std::fill_n(reinterpret_cast<Element*>(span.bytes), count, value); });
    });
    if (!async && span.place == kPinned) synchronize(*stream);
  });
}

}  // namespace

API CUresult cuMemsetD8(CUdeviceptr address, uint8_t value, size_t count) {
  return fill(address, value, count, nullptr, false);
}
API CUresult cuMemsetD16(CUdeviceptr address, uint16_t value, size_t count) {
  return fill(address, value, count, nullptr, false);
}
API CUresult cuMemsetD32(CUdeviceptr address, uint32_t value, size_t count) {
  return fill(address, value, count, nullptr, false);
}
API CUresult cuMemsetD8Async(CUdeviceptr address, uint8_t value, size_t count, CUstream stream) {
  return fill(address, value, count, stream, true);
}
API CUresult cuMemsetD16Async(CUdeviceptr address, uint16_t value, size_t count, CUstream stream) {
  return fill(address, value, count, stream, true);
}
API CUresult cuMemsetD32Async(CUdeviceptr address, uint32_t value, size_t count, CUstream stream) {
  return fill(address, value, count, stream, true);
}

}  // namespace standin
