// The fused pass on the GPU: resample, colour, convert and store a whole batch in one launch.
//
//   plans:  | plan of row 0 | plan of row 1 | ...      `plan_stride` bytes apart; see plan.h
//   grid:   x = tiles of the output picture, y = job, z = row of the batch
//
// One thread makes kRowsPerThread pixels of one output column, so the horizontal taps and the
// descriptors are worked out once for all of them, and a warp stores neighbouring pixels.
#include "colour.h"

#ifdef SOURCE_DIGEST
// Lets whoever loads a compiled image tell which source it came from.
__device__ char source_digest[] = SOURCE_DIGEST;
#endif

namespace gpuload {
namespace {

// gpuload/_devices/cuda_kernels.py sizes the grid with the same numbers.
constexpr int kThreads = 256;
constexpr int kRowsPerThread = 8;

// The samples of one plane under one output column.
struct Column {
  const Byte* samples;
  int stride;
  Reach across;
  float total;
  Axis down;
};

PIXEL_FN Column plane_column(const Byte* base, const View& view, const Picture& picture,
                             const Plane& plane, int x) {
  const Reach across = reach(x_axis(view, picture, plane), view.flip ? view.out_width - 1 - x : x);
  float total = 0;
  for (int i = across.first; i < across.end; ++i) total += weight(across, i);
  return {base + plane.offset + (across.first - plane.x0), plane.stride, across, total,
          y_axis(view, picture, plane)};
}

PIXEL_FN float resample(const Column& column, int y) {
  const Reach down = reach(column.down, y);
  float sum = 0, total = 0;
  for (int j = down.first; j < down.end; ++j) {
    const Byte* row = column.samples + Offset(j - column.down.first) * column.stride;
    float line = 0;
    for (int i = column.across.first; i < column.across.end; ++i)
      line = fmaf(weight(column.across, i), __ldg(row + (i - column.across.first)), line);
    const float share = weight(down, j);
    sum = fmaf(share, line, sum);
    total += share;
  }
  return sum / (total * column.total);
}

// Everything that one thread needs for the pixels of its column.
struct Painter {
  const View& view;
  const int x;
  const float mean;
  bool colour;
  Column columns[3];
  float matrix[12];

  PIXEL_FN Painter(const Byte* plan, const Byte* cache, const Job& job, const View& view, int x)
      : view(view), x(x), mean(job.mean) {
    const Header& header = *reinterpret_cast<const Header*>(plan);
    const Picture& picture = reinterpret_cast<const Picture*>(plan + header.pictures)[job.picture];
    const Byte* base = picture.cached ? cache : plan;
    colour = picture.plane_count == 3;
    columns[0] = plane_column(base, view, picture, picture.planes[0], x);
    if (colour) {
      columns[1] = plane_column(base, view, picture, picture.planes[1], x);
      columns[2] = plane_column(base, view, picture, picture.planes[2], x);
    }
    job_matrix(picture, job, matrix);
  }

  PIXEL_FN Rgb<float> pixel(int y, int step_count) const {
    Rgb<float> c = {resample(columns[0], y), 0, 0};
    if (colour) c = {c.r, resample(columns[1], y), resample(columns[2], y)};
    c = clamp_levels(affine(matrix, c));
    for (int i = 0; i < step_count; ++i) {
      const Step& step = view.steps[i];
      if (!is_fill(step))
        c = recolour(step, c, mean);
      else if (fills(step, x, y))
        c = {fill_value(step, x, y, 0), fill_value(step, x, y, 1), fill_value(step, x, y, 2)};
    }
    return c;
  }
};

PIXEL_FN void store(Byte* out, Offset at, int dtype, float value) {
  if (dtype == kFloat32)
    reinterpret_cast<float*>(out)[at] = value;
  else if (dtype == kFloat16)
    reinterpret_cast<unsigned short*>(out)[at] = float16_bits(__float_as_uint(value));
  else if (dtype == kBfloat16)
    reinterpret_cast<unsigned short*>(out)[at] = bfloat16_bits(__float_as_uint(value));
  else
    out[at] = Byte(clamp(value, 255) + 0.5f);
}

// This block's job, or null: samples of one batch may have different numbers of jobs.
PIXEL_FN const Job* block_job(const Byte* plan) {
  const Header& header = *reinterpret_cast<const Header*>(plan);
  if (int(blockIdx.y) >= header.job_count) return nullptr;
  return reinterpret_cast<const Job*>(plan + header.jobs) + blockIdx.y;
}

PIXEL_FN const View& job_view(const Byte* plan, const Job& job) {
  const Header& header = *reinterpret_cast<const Header*>(plan);
  return reinterpret_cast<const View*>(plan + header.views)[job.view];
}

}  // namespace
}  // namespace gpuload

using namespace gpuload;

extern "C" __global__ void __launch_bounds__(kThreads)
    render(const Byte* __restrict__ plans, Offset plan_stride, const Byte* __restrict__ cache,
           Byte* __restrict__ batch) {
  const Byte* plan = plans + blockIdx.z * plan_stride;
  const Job* job = block_job(plan);
  if (!job) return;
  const View& view = job_view(plan, *job);
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int x = thread % view.out_width, top = thread / view.out_width * kRowsPerThread;
  if (top >= view.out_height) return;

  const Painter painter(plan, cache, *job, view, x);
  Byte* out = batch + job->out;
  for (int y = top; y < lesser(top + kRowsPerThread, view.out_height); ++y) {
    const Rgb<float> c = painter.pixel(y, view.step_count);
    const Offset at = y * view.stride_y + x * view.stride_x;
    store(out, at, view.dtype, c.r * view.scale[0] + view.bias[0]);
    if (view.channels == 1) continue;
    store(out, at + view.stride_c, view.dtype, c.g * view.scale[1] + view.bias[1]);
    store(out, at + 2 * view.stride_c, view.dtype, c.b * view.scale[2] + view.bias[2]);
  }
}

// The mean grey that contrast needs, with one block a job and no atomics, so that the sum has a
// fixed order. Phase 0 leaves one partial sum a thread in `partials`; phase 1 adds them up.
extern "C" __global__ void __launch_bounds__(kThreads)
    measure(Byte* plans, Offset plan_stride, const Byte* cache, float* partials, int phase) {
  Byte* plan = plans + blockIdx.z * plan_stride;
  Job* job = const_cast<Job*>(block_job(plan));
  if (!job) return;
  const View& view = job_view(plan, *job);
  if (view.mean_step < 0) return;

  partials += (Offset(blockIdx.z) * gridDim.y + blockIdx.y) * kThreads;
  float sum = 0;
  if (phase == 0) {
    for (int x = threadIdx.x; x < view.out_width; x += kThreads) {
      const Painter painter(plan, cache, *job, view, x);
      for (int y = 0; y < view.out_height; ++y) sum += grey(painter.pixel(y, view.mean_step));
    }
    partials[threadIdx.x] = sum;
  } else if (threadIdx.x == 0) {
    for (int i = 0; i < kThreads; ++i) sum += partials[i];
    job->mean = sum / view.out_width / view.out_height;
  }
}
