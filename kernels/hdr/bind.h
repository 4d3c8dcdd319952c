// `_native.tone_map`.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include <stdexcept>

#include "arena.h"
#include "hdr/tone_map.h"

namespace gpuload::hdr {

using Samples = nanobind::ndarray<const uint16_t, nanobind::ndim<2>, nanobind::device::cpu>;
using Levels =
    nanobind::ndarray<Byte, nanobind::shape<3, -1, -1>, nanobind::c_contig, nanobind::device::cpu>;

inline void tone_map_arrays(Samples first, Samples second, Samples third,
                            std::array<float, 4> chroma, std::array<float, 12> to_signal,
                            bool is_hlg, std::array<float, 9> to_bt709, Levels rgb,
                            const Arena* arena) {
  const auto plane = [](const Samples& samples) -> DeepPlane {
    return {samples.data(), samples.stride(0), samples.stride(1), int(samples.shape(1)),
            int(samples.shape(0))};
  };
  const DeepPlane y = plane(first), u = plane(second), v = plane(third);
  if (!rgb.size() || !second.size() || u.width != v.width || u.height != v.height ||
      int(rgb.shape(1)) != y.height || int(rgb.shape(2)) != y.width ||
      !(chroma[2] >= 1 && chroma[3] >= 1))
    throw std::invalid_argument("the planes to tone-map do not fit one another");
  Plane part = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0};
  fit_window(part, y.width, y.height, {{}, 3, y.width, y.height, 0, {}},
             arena ? arena->region : Region{});
  tone_map({{y, u, v}, chroma, to_signal, is_hlg, to_bt709}, part, rgb.data());
}

}  // namespace gpuload::hdr
