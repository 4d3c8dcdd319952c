// The passes from scratch to scratch: all but kResample, which the tiled kernels do.
//
//   grid:  x = blocks that share the picture, y = job, z = row of the batch
#pragma once

#include "block_job.h"

namespace gpuload {
namespace {

// Thread n makes level n of each table. Counts are whole numbers, so the order of the atomic
// additions changes nothing.
PIXEL_FN void tabulate_tones(const BlockJob& work, unsigned (&counts)[3][kLevels]) {
  const Pass& pass = work.pass();
  const Raster source(work.picture(), work.scratch);
  const int level = threadIdx.x;
  for (int c = 0; c < 3; ++c) counts[c][level] = 0;
  __syncthreads();
  const int pixels = pass.measure == kNothing ? 0 : source.width * source.height;
  for (int i = threadIdx.x; i < pixels; i += kLevels)
    for (int c = 0; c < pass.channels; ++c)
      atomicAdd(&counts[c][*source.at(c, i % source.width, i / source.width)], 1);
  __syncthreads();

  __shared__ Spread spreads[3];
  if (level < pass.channels) spreads[level] = accumulate(counts[level]);
  __syncthreads();
  for (int c = 0; c < pass.channels; ++c)
    work.scratch[c * kLevels + level] = toned(pass, spreads, c, counts[c], pixels, level);
}

PIXEL_FN int blurred(const Pass& pass, const Raster& source, int c, int x, int y) {
  const auto sample = [&](int away) -> int {
    return pass.kind == kBlurAcross ? *source.at(c, folded(x + away, source.width, kReflect), y)
                                    : *source.at(c, x, folded(y + away, source.height, kReflect));
  };
  return blur<int>(pass, sample);
}

PIXEL_FN void repaint_pixel(const Pass& pass, const Raster& source, const Byte* tables, int x,
                            int y, const Raster& target) {
  if (pass.kind == kWarp) return warp_pixel(pass, source, x, y, target);
  const bool on_border = !x || !y || x == source.width - 1 || y == source.height - 1;
  for (int c = 0; c < pass.channels; ++c) {
    const auto sample = [&](int right, int down) -> int {
      return *source.at(c, x + right, y + down);
    };
    int level = sample(0, 0);
    if (pass.kind == kTone)
      level = tables[c * kLevels + level];
    else if (pass.kind == kSaturate)
      level = blend(level, grey_level<int>(*source.at(0, x, y), *source.at(1, x, y),
                                           *source.at(2, x, y)), pull_of(pass));
    else if (pass.kind == kSharpen)
      level = on_border ? level : sharpen<int>(sample, pull_of(pass));
    else
      level = blurred(pass, source, c, x, y);
    *target.at(c, x, y) = Byte(min(max(level, 0), 255));
  }
}

}  // namespace
}  // namespace gpuload

// One block of kLevels threads for each job. It leaves the tables at the head of the job's scratch.
extern "C" __global__ void tabulate(const gpuload::Byte* plans, gpuload::Offset plan_stride,
                                    gpuload::Byte* scratch, gpuload::Offset job_bytes, int stage) {
  using namespace gpuload;
  __shared__ unsigned counts[3][kLevels];
  const BlockJob work(plans, plan_stride, scratch, job_bytes, stage);
  if (work.exists() && work.pass().kind == kTone) tabulate_tones(work, counts);
}

// A thread makes all the channels of a pixel, and neighbouring threads take neighbouring pixels.
extern "C" __global__ void repaint(const gpuload::Byte* plans, gpuload::Offset plan_stride,
                                   gpuload::Byte* scratch, gpuload::Offset job_bytes, int stage) {
  using namespace gpuload;
  const BlockJob work(plans, plan_stride, scratch, job_bytes, stage);
  if (!work.exists() || work.pass().kind == kResample) return;
  const Pass& pass = work.pass();
  const Raster source(work.picture(), work.scratch), target(pass.made, work.scratch);
  const int width = target.x1 - target.x0, pixels = width * (target.y1 - target.y0);
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += gridDim.x * blockDim.x)
    repaint_pixel(pass, source, work.scratch, target.x0 + i % width, target.y0 + i / width, target);
}
