// `_native.mix`. It lets go of the GIL, since threads of the loader process share a batch.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include <stdexcept>

#include "isa.h"
#include "mix/loops.h"

namespace gpuload::mixing {

template <class T>
using Vector = nanobind::ndarray<T, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

inline void mix(Vector<Byte> batch, Vector<const int> ring, Offset start,
                std::array<Offset, 4> counts, std::array<Offset, 4> strides, Offset run,
                Offset row_stride, int dtype, float weight, Offset from, Offset to, Isa most) {
  Region region = {{}, {}, run, row_stride, weight};
  bool fits = ring.size() && start >= 0 && run > 0 && row_stride >= 0 && from >= 0;
  for (int axis = 0; axis < 4; ++axis) {
    region.counts[axis] = counts[axis], region.strides[axis] = strides[axis];
    fits &= counts[axis] > 0 && strides[axis] >= 0;
  }
  fits = fits && to <= region.runs() * run;
  const Offset item = dtype == kFloat32 ? 4 : dtype == kUint8 ? 1 : 2;
  for (size_t i = 0; fits && i < ring.size(); ++i) {
    const Offset end = ring(i) * row_stride + region.start_of(region.runs() - 1) + run;
    fits = ring(i) >= 0 && start + end * item <= Offset(batch.size());
  }
  if (!fits) throw std::out_of_range("the region to mix lies outside the batch");
  nanobind::gil_scoped_release unlocked;
  GPULOAD_BUILD_OF(mix_piece, most)
  ({batch.data() + start, ring.data(), int(ring.size()), region, Dtype(dtype), from, to});
}

}  // namespace gpuload::mixing
