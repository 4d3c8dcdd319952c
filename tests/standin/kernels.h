// The kernels that g++ compiled into the stand-in, which run in place of a module's own code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace standin {

struct Dimensions {
  unsigned x, y, z;
};

struct Launch {
  Dimensions grid, block;
  int ignored_barrier;  // 0 for none
};

struct Parameter {
  size_t size;
  bool is_pointer;
};

// Each argument has one word, and starts at that word's first byte. Only one kernel may run at a
// time. False if the threads of a block disagreed about a barrier.
using Run = std::function<bool(const Launch& launch, const uint64_t* arguments)>;

struct Kernel {
  const char* name;
  std::vector<Parameter> parameters;
  Run run;
};

// What runs in place of g++'s build of a kernel. There is nothing, unless ptx/ is linked in.
Run replacement_for(const char* name);

const Kernel* find_kernel(const char* name);
const char* source_digest();

}  // namespace standin
