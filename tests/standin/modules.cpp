// Modules and launches. An image is checked, never run: its digest ties it to the host build.
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>

#include "kernels.h"
#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

struct Module {
  Context* context;
  std::string image;
};

struct Function {
  Context* context;
  CUmodule module;
  const Kernel* kernel;
};

auto& modules = *new Handles<CUmodule, Module>;
auto& functions = *new Handles<CUfunction, Function>;

constexpr int kArchitecture = kComputeMajor * 10 + kComputeMinor;

void require_digest(const std::string& image, const std::string& digest) {
  if (image.find(digest) == image.npos)
    refuse(
        CUDA_ERROR_INVALID_IMAGE,
        "the image is not from the kernels that the stand-in was built with; run `make standin`");
}

std::string read_cubin(const char* bytes) {
  Elf64_Ehdr header;
  memcpy(&header, bytes, sizeof header);
  require(header.e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE);
  int architecture = (header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0)) & 0xff;
  require(architecture == kArchitecture, CUDA_ERROR_NO_BINARY_FOR_GPU);
  std::string image(bytes, std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                                    header.e_phoff + header.e_phnum * header.e_phentsize));
  require_digest(image, source_digest());
  return image;
}

std::string read_ptx(const char* text) {
  const char* target = strstr(text, ".target sm_");
  require(target, CUDA_ERROR_INVALID_IMAGE);
  require(atoi(target + strlen(".target sm_")) <= kArchitecture, CUDA_ERROR_INVALID_PTX);
  std::string image = text, decimal;
  std::erase_if(image, [](unsigned char letter) { return isspace(letter); });
  for (const char* digit = source_digest(); *digit; ++digit)
    decimal += std::to_string(*digit) + ",";
  decimal.pop_back();
  require_digest(image, decimal);
  return image;
}

void require_launchable(Dimensions grid, Dimensions block, unsigned shared_bytes) {
  require(grid.x && grid.y && grid.z && block.x && block.y && block.z);
  require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535);
  require(block.x <= 1024 && block.y <= 1024 && block.z <= 64);
  require(block.x * block.y * block.z <= 1024 && shared_bytes <= 48 << 10);
}

// A pointer that the context may not use becomes one that faults when the kernel follows it.
uint64_t translate(CUdeviceptr address, const Context& context) {
  constexpr uint64_t kUnmappable = uint64_t(1) << 62;
  if (!address || containing(pinned, address)) return address;
  const Block* block = containing(blocks, address);
  bool foreign = block && block->context != &context && !context.peers.contains(block->context);
  return in_device_range(address) && !foreign ? uint64_t(shadow_of(address)) : kUnmappable;
}

std::vector<uint64_t> read_arguments(const Kernel& kernel, void** values, const Context& context) {
  require(values);
  std::vector<uint64_t> arguments;
  for (const Parameter& parameter : kernel.parameters) {
    uint64_t word = 0;
    memcpy(&word, *values++, parameter.size);
    arguments.push_back(parameter.is_pointer ? translate(word, context) : word);
  }
  return arguments;
}

}  // namespace

void drop_modules(Context& context) {
  functions.drop_all_of(context);
  modules.drop_all_of(context);
}

API CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return call([&] {
    Context& context = current_context();
    require(image);
    auto* bytes = static_cast<const char*>(image);
    bool is_cubin = strncmp(bytes, ELFMAG, SELFMAG) == 0;
    Module module = {&context, is_cubin ? read_cubin(bytes) : read_ptx(bytes)};
    modules.add(handle, std::make_shared<Module>(std::move(module)));
  });
}

API CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned, CUjit_option*,
                                void**) {
  return cuModuleLoadData(handle, image);
}

API CUresult cuModuleUnload(CUmodule handle) {
  return call([&] {
    current_context();
    drain(*modules.at(handle)->context);
    std::erase_if(functions.live, [&](auto& entry) { return entry.second->module == handle; });
    modules.live.erase(handle);
  });
}

API CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module_handle, const char* name) {
  return call([&] {
    current_context();
    auto module = modules.at(module_handle);
    require(name);
    const Kernel* kernel = find_kernel(name);
    require(kernel && module->image.find(name) != std::string::npos, CUDA_ERROR_NOT_FOUND);
    for (auto& [known, function] : functions.live)
      if (function->module == module_handle && function->kernel == kernel)
        return store(handle, known);
    functions.add(handle,
                  std::make_shared<Function>(Function{module->context, module_handle, kernel}));
  });
}

API CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return call([&] {
    functions.at(handle);
    store(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
  });
}

API CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, CUstream stream_handle, void** values,
                            void** extra) {
  return call([&] {
    static long launches = 0;
    Context& context = current_context();
    auto stream = stream_of(stream_handle);
    Function function = *functions.at(handle);
    require(function.context == &context && stream->context == &context, CUDA_ERROR_INVALID_HANDLE);
    Dimensions grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
    require_launchable(grid, block, shared_bytes);
    require(!extra, CUDA_ERROR_NOT_SUPPORTED);
    auto arguments = read_arguments(*function.kernel, values, context);
    const Launch launch = {grid, block, settings.ignored_barrier};
    bool must_fail = ++launches == settings.failing_launch;
    enqueue(*stream, kKernel, [=] {
      require(!must_fail, CUDA_ERROR_ILLEGAL_ADDRESS);
      static auto& one_kernel = *new std::mutex;
      const std::lock_guard alone(one_kernel);
      bool agreed = false;
      run_as_device([&] { agreed = function.kernel->run(launch, arguments.data()); });
      if (!agreed) refuse(CUDA_ERROR_LAUNCH_FAILED, "only some threads of a block met a barrier");
    });
  });
}

}  // namespace standin
