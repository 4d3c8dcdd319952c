// HDR video as an SDR screen shows it. docs/data.md states the mapping.
#pragma once

#include <array>
#include <cstdint>

#include "plan.h"

namespace gpuload::hdr {

// A whole decoded plane, with strides in samples, of either sign.
struct DeepPlane {
  const uint16_t* samples;
  Offset stride_y, stride_x;
  int width, height;
};

struct Source {
  DeepPlane planes[3];
  std::array<float, 4> chroma;      // the last two planes' siting, as in `Plane`
  std::array<float, 12> to_signal;  // 3 x 4, from samples to R'G'B' in 0..1
  bool is_hlg;                      // or else PQ
  std::array<float, 9> to_bt709;    // 3 x 3, of linear light
};

// Fills the window of `part` in three packed planes of RGB levels, each as large as the first of
// `source`. A pixel's value does not depend on the window.
void tone_map(const Source& source, const Plane& part, Byte* rgb);

}  // namespace gpuload::hdr
