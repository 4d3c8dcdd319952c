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
// There is a kernel for each shape of tile, which leaves alone the jobs whose view names the other.
#include "across.h"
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

template <class Record>
PIXEL_FN const Record& record(const Byte* plan, Offset table, int index) {
  return reinterpret_cast<const Record*>(plan + table)[index];
}

// The records that this block works from.
struct BlockJob {
  const Byte* plan;

  PIXEL_FN const Header& header() const { return record<Header>(plan, 0, 0); }
  PIXEL_FN const Job& job() const { return record<Job>(plan, header().jobs, blockIdx.y); }
  PIXEL_FN const View& view() const { return record<View>(plan, header().views, job().view); }
  PIXEL_FN const Picture& picture() const {
    return record<Picture>(plan, header().pictures, job().picture);
  }

  // Samples of one batch may have different numbers of jobs.
  PIXEL_FN bool is_for(int tile_id) const {
    return int(blockIdx.y) < header().job_count && view().tile == tile_id;
  }
};

// Gives `output` every run of this block's tiles. Any width of the grid covers the picture.
template <class Tile, class Output>
PIXEL_FN void resample(Tile& tile, const BlockJob& work, const Byte* cache, Output& output) {
  const View& view = work.view();
  const Picture& picture = work.picture();
  const unsigned tiles_across = (view.out_width + Tile::kColumns - 1) / Tile::kColumns;
  const unsigned tiles = tiles_across * ((view.out_height + Tile::kRows - 1) / Tile::kRows);
  const int planes = picture.plane_count;
  tile.describe_planes(view, picture, picture.cached ? cache : work.plan);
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
  BatchWriter writer(work.job(), work.view(), work.picture(), batch);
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
    GreySum grey(work.job(), view, work.picture());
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

#define DEFINE_KERNELS(name, Shape)                                                                \
  KERNEL_FOR(Shape)                                                                                \
  render_##name(const Byte* __restrict__ plans, Offset plan_stride,                                \
                const Byte* __restrict__ cache, Byte* __restrict__ batch) {                        \
    __shared__ Tile<Shape> tile;                                                                   \
    render(tile, {plans + blockIdx.z * plan_stride}, cache, batch);                                \
  }                                                                                                \
  KERNEL_FOR(Shape)                                                                                \
  measure_##name(Byte* plans, Offset plan_stride, const Byte* cache, float* partials, int phase) { \
    __shared__ Tile<Shape> tile;                                                                   \
    measure(tile, {plans + blockIdx.z * plan_stride}, cache, partials, phase);                     \
  }

DEFINE_KERNELS(wide, Wide)
DEFINE_KERNELS(narrow, Narrow)
