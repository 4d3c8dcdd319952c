// The fused pass on the CPU.
#pragma once

#include "isa.h"
#include "plan.h"
#include "render/taps.h"

namespace gpuload {

// One job with its descriptors looked up and a prepared resampler for each plane.
struct Work {
  const Job& job;
  const View& view;
  const Picture& picture;
  const Byte* samples;  // what the planes' offsets count from
  Resampler* resamplers;
  Byte* out;
  bool is_last;  // of the plan
};

namespace avx512 {
void render_picture(const Work& work);
}
namespace avx2 {
void render_picture(const Work& work);
}
namespace portable {
void render_picture(const Work& work);
}

// The kernel loads past the last sample of a row, with zero weights, by less than this.
constexpr int kReadSlack = 1 << 16;

// Runs every job of `plan` into `batch`. Throws if a job would write past `batch_bytes`.
void render(const Byte* plan, const Byte* cache, Byte* batch, Offset batch_bytes, Isa most);

}  // namespace gpuload
