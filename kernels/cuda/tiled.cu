// The fused pass on the GPU: resample, colour, convert and store a whole batch in one launch.
//
//   plans:  | plan of row 0 | plan of row 1 | ...      `plan_stride` bytes apart; see plan.h
//   grid:   x = tiles of the output picture, y = job, z = row of the batch
//
// A block makes one tile, a band of rows at a time, so that each source row is filtered across
// once:
//
//   source plane (bytes)         lines (shared memory)            output tile
//   +----------------+  across   +----------+           down      +----------+
//   |  band's rows   | --------> | plane 0  | ------------------> |   band   |
//   |                | a thread  | plane 1  |  a thread makes a   +----------+
//   +----------------+ a column  | plane 2  |  run of 4 pixels    |          |
//                                +----------+                     +----------+
//
// There is a kernel for each shape of tile, which leaves alone the jobs whose view names another.
// A job with passes takes a launch or two for each of them first; see block_job.h and repaint.h.
#include "across.h"
#include "block_job.h"
#include "down.h"
#include "mix.h"
#include "outputs.h"
#include "unpack.h"

#ifdef SOURCE_DIGEST
// Lets whoever loads a compiled image tell which source it came from.
__device__ char source_digest[] = SOURCE_DIGEST;
#endif

namespace gpuload {
namespace {

// Gives `output` every run of this block's tiles. Any width of the grid covers the picture.
template <class Tile, class Output>
PIXEL_FN void resample(Tile& tile, const BlockJob& work, const Byte* cache, Output& output) {
  const View& view = work.view();
  const Picture& picture = work.picture();
  const unsigned tiles_across = (view.out_width + Tile::kColumns - 1) / Tile::kColumns;
  const unsigned tiles = tiles_across * ((view.out_height + Tile::kRows - 1) / Tile::kRows);
  const int planes = picture.plane_count;
  tile.describe_planes(view, picture, work.samples(cache), work.partner_bytes());
  __syncthreads();
  const int fitting = tile.band_height(planes), band_height = fitting ? fitting : Tile::kRows;

  for (unsigned number = blockIdx.x; number < tiles; number += gridDim.x) {
    const int x = number % tiles_across * Tile::kColumns, y = number / tiles_across * Tile::kRows;
    const int height = min(Tile::kRows, view.out_height - y);
    tile.table_taps(view, planes, x, y);
    __syncthreads();
    if (fitting) prefetch_band(tile, planes, 0, min(band_height, height));

#pragma unroll 1
    for (int top = 0; top < height; top += band_height) {
      const int bottom = min(top + band_height, height);
      if (fitting) {
        filter_band_across(tile, planes, top, bottom);
        if (bottom < height) prefetch_band(tile, planes, bottom, min(bottom + band_height, height));
      }
      __syncthreads();
      filter_band_down(tile, view, planes, {x, y, top, bottom, fitting > 0}, output);
      __syncthreads();
    }
  }
}

template <class Tile>
PIXEL_FN void render(Tile& tile, const BlockJob& work, const Byte* cache, Byte* batch) {
  if (!work.is_for(Tile::kId)) return;
  BatchWriter writer(work.stage_job(), work.view(), work.picture(),
                     work.stage == kLastStage ? batch : work.scratch);
  resample(tile, work, cache, writer);
}

// The mean grey that contrast needs, with no atomics, so that the sum has a fixed order. Phase 0
// leaves one sum a block in `partials`, and phase 1, on the same grid, adds them up into the job.
template <class Tile>
PIXEL_FN void measure(Tile& tile, const BlockJob& work, const Byte* cache, float* partials,
                      int phase) {
  if (!work.is_for(Tile::kId) || work.view().mean_step < 0) return;
  const View& view = work.view();
  partials += (Offset(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x;
  float sum = 0;
  if (phase == 0) {
    GreySum grey(work.stage_job(), view, work.picture());
    resample(tile, work, cache, grey);
    tile.lines[threadIdx.x] = grey.sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int i = 0; i < Tile::kThreads; ++i) sum += tile.lines[i];
    partials[blockIdx.x] = sum;
  } else if (blockIdx.x == 0 && threadIdx.x == 0) {
    for (unsigned i = 0; i < gridDim.x; ++i) sum += partials[i];
    const_cast<Job&>(work.job()).mean = sum / view.out_width / view.out_height;
  }
}

}  // namespace
}  // namespace gpuload

using namespace gpuload;

#define KERNEL_FOR(Shape) \
  extern "C" __global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks)

#define DEFINE_KERNELS(name, Shape)                                                          \
  KERNEL_FOR(Shape)                                                                          \
  render_##name(const Byte* __restrict__ plans, Offset plan_stride, Byte* scratch,           \
                Offset job_bytes, int stage, const Byte* __restrict__ cache,                 \
                Byte* __restrict__ batch) {                                                  \
    __shared__ Tile<Shape> tile;                                                             \
    render(tile, {plans, plan_stride, scratch, job_bytes, stage}, cache, batch);             \
  }                                                                                          \
  KERNEL_FOR(Shape)                                                                          \
  measure_##name(Byte* plans, Offset plan_stride, Byte* scratch, Offset job_bytes, int stage, \
                 const Byte* cache, float* partials, int phase) {                            \
    __shared__ Tile<Shape> tile;                                                             \
    measure(tile, {plans, plan_stride, scratch, job_bytes, stage}, cache, partials, phase);  \
  }

DEFINE_KERNELS(wide, Wide)
DEFINE_KERNELS(narrow, Narrow)
DEFINE_KERNELS(cubic, Cubic)

#include "repaint.h"
