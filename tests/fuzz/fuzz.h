// What the fuzzers share. Each round depends on its seed alone, so a failure can be run again.
#pragma once

#include <cstdint>
#include <random>
#include <stdexcept>
#include <vector>

#include "plan.h"

namespace gpuload::fuzz {

using File = std::vector<Byte>;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int below(size_t end) { return int(engine_() % end); }
  int between(int first, int last) { return first + below(last - first + 1); }
  bool one_in(int count) { return below(count) == 0; }
  float real(float low, float high) { return low + (high - low) * below(1 << 24) / (1 << 24); }

 private:
  std::mt19937_64 engine_;
};

inline void require(bool condition, const char* promise) {
  if (!condition) throw std::logic_error(promise);
}

struct Tally {
  long taken = 0, handed_on = 0, damaged = 0, plans = 0;
};

void fuzz_jpeg(Random& random, const std::vector<File>& corpus, Tally& tally);
void fuzz_fused(Random& random, Tally& tally);

}  // namespace gpuload::fuzz
