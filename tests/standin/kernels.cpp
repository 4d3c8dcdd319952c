// The host build of the product's kernels.
#include <cstring>
#include <utility>

#include "device_shim.h"
#include "fused.cu"

// For the stand-in's own tests, which must not depend on the product's parameters.
extern "C" __global__ void standin_probe(char* base, long long offset, unsigned first) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  reinterpret_cast<unsigned*>(base + offset)[index] = first + index;
}

namespace standin {
namespace {

template <class Body>
void for_each_index(Dimensions extent, Dimensions& index, Body body) {
  for (unsigned z = 0; z < extent.z; ++z)
    for (unsigned y = 0; y < extent.y; ++y)
      for (unsigned x = 0; x < extent.x; ++x) {
        index = {x, y, z};
        body();
      }
}

template <class T>
T argument_from(const uint64_t& word) {
  static_assert(std::is_scalar_v<T>, "a pointer inside a struct would not be translated");
  T value;
  memcpy(&value, &word, sizeof value);
  return value;
}

template <auto function, class... Types, size_t... positions>
void run_grid(const uint64_t* arguments, std::index_sequence<positions...>) {
  for_each_index(gridDim, blockIdx, [&] {
    for_each_index(blockDim, threadIdx,
                   [&] { function(argument_from<Types>(arguments[positions])...); });
  });
}

template <auto function, class... Types>
Kernel describe(const char* name, void (*)(Types...)) {
  auto run = [](Dimensions grid, Dimensions block, const uint64_t* arguments) {
    gridDim = grid;
    blockDim = block;
    run_grid<function, Types...>(arguments, std::index_sequence_for<Types...>{});
  };
  return {name, {{sizeof(Types), std::is_pointer_v<Types>}...}, run};
}

}  // namespace

#define KERNEL(name) describe<::name>(#name, ::name)

const Kernel* find_kernel(const char* name) {
  static const auto& kernels =
      *new std::vector<Kernel>{KERNEL(render), KERNEL(measure), KERNEL(standin_probe)};
  for (const Kernel& kernel : kernels)
    if (strcmp(kernel.name, name) == 0) return &kernel;
  return nullptr;
}

const char* source_digest() { return SOURCE_DIGEST; }

}  // namespace standin
