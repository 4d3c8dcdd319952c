// The host build of the product's kernels.
#include <cstring>
#include <utility>

#include "device_shim.h"
#include "tiled.cu"

// For the stand-in's own tests, which must not depend on the product's parameters.
extern "C" __global__ void standin_probe(char* base, long long offset, unsigned first) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  reinterpret_cast<unsigned*>(base + offset)[index] = first + index;
}

namespace standin {
namespace {

template <class T>
T argument_from(const uint64_t& word) {
  static_assert(std::is_scalar_v<T>, "a pointer inside a struct would not be translated");
  T value;
  memcpy(&value, &word, sizeof value);
  return value;
}

template <auto function, class... Types, size_t... positions>
bool run_grid(const Launch& launch, const uint64_t* arguments, std::index_sequence<positions...>) {
  const auto thread = [&] { function(argument_from<Types>(arguments[positions])...); };
  return run_blocks(launch, thread);
}

template <auto function, class... Types>
Kernel describe(const char* name, void (*)(Types...)) {
  auto run = [](const Launch& launch, const uint64_t* arguments) {
    return run_grid<function, Types...>(launch, arguments, std::index_sequence_for<Types...>{});
  };
  const Run other = replacement_for(name);
  return {name, {{sizeof(Types), std::is_pointer_v<Types>}...}, other ? other : run};
}

}  // namespace

[[gnu::weak]] Run replacement_for(const char*) { return nullptr; }

#define KERNEL(name) describe<::name>(#name, ::name)

const Kernel* find_kernel(const char* name) {
  static const auto& kernels = *new std::vector<Kernel>{
      KERNEL(render_wide),  KERNEL(measure_wide),  KERNEL(render_narrow), KERNEL(measure_narrow),
      KERNEL(render_cubic), KERNEL(measure_cubic), KERNEL(tabulate),      KERNEL(repaint),
      KERNEL(unpack),       KERNEL(mix),           KERNEL(standin_probe)};
  for (const Kernel& kernel : kernels)
    if (strcmp(kernel.name, name) == 0) return &kernel;
  return nullptr;
}

const char* source_digest() { return SOURCE_DIGEST; }

}  // namespace standin
