// From a frame that a video engine has decoded to the planes of a plan: cropped, turned upright,
// and with NV12's alternating chroma bytes parted. The fused pass then reads the very bytes that a
// worker would have uploaded.
//
//   grid:  x = band of kUnpackRows rows, y = plane       a thread makes every 256th column of a band
#pragma once

#include "colour.h"

namespace gpuload {

constexpr int kUnpackRows = 4;

}  // namespace gpuload

// Output (x, y) comes from from[x * step_x + y * step_y]. A second plane starts one byte later.
extern "C" __global__ void unpack(const gpuload::Byte* __restrict__ from, gpuload::Offset step_x,
                                  gpuload::Offset step_y, gpuload::Byte* __restrict__ to,
                                  gpuload::Offset next_plane, int stride, int width, int height) {
  using namespace gpuload;
  const int top = blockIdx.x * kUnpackRows;
  from += blockIdx.y + top * step_y;
  to += blockIdx.y * next_plane + Offset(top) * stride;
  const int last = min(kUnpackRows, height - top) - 1;
  for (int x = threadIdx.x; x < width; x += blockDim.x) {
    Byte column[kUnpackRows];
#pragma unroll
    for (int y = 0; y < kUnpackRows; ++y) column[y] = from[x * step_x + min(y, last) * step_y];
#pragma unroll
    for (int y = 0; y < kUnpackRows; ++y)
      if (y <= last) to[Offset(y) * stride + x] = column[y];
  }
}
