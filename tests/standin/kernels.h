// The kernels that g++ compiled into the stand-in, which run in place of a module's own code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace standin {

struct Dimensions {
  unsigned x, y, z;
};

struct Parameter {
  size_t size;
  bool is_pointer;
};

struct Kernel {
  const char* name;
  std::vector<Parameter> parameters;
  // Each argument has one word, and starts at that word's first byte.
  void (*run)(Dimensions grid, Dimensions block, const uint64_t* arguments);
};

const Kernel* find_kernel(const char* name);
const char* source_digest();

}  // namespace standin
