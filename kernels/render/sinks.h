// Where the fused pass puts its pixels. A sink is called as sink(colour, group) for every group of
// pixels, and as sink.end_row(y) after each row.
#pragma once

#include "render/fused.h"
#include "render/lines.h"
#include "render/stores.h"

namespace gpuload {
namespace {

struct GreySum {
  int width;
  Floats row = {};
  double total = 0;

  PIXEL_FN void operator()(Rgb<Floats> c, int group) {
    const Floats columns = Floats{0, 1, 2, 3, 4, 5, 6, 7} + float(group * kGroupSize);
    row += columns < float(width) ? grey(c) : Floats{};
  }

  PIXEL_FN void end_row(int) {
    for (int i = 0; i < kGroupSize; ++i) total += row[i];
    row = Floats{};
  }
};

template <int kChannels, class Vector = Floats>
class Writer {
 public:
  explicit Writer(const Work& work)
      : work_(&work),
        rows_(reinterpret_cast<Vector*>(work.resamplers[0].finished)),
        groups_(vectors_of<Vector>(work.resamplers[0].columns)) {
    for (int c = 0; c < kChannels; ++c) {
      scale_[c] = work.view.scale[c];
      bias_[c] = work.view.bias[c];
    }
  }

  PIXEL_FN void operator()(Rgb<Vector> c, int group) const {
    rows_[group] = c.r * scale_[0] + bias_[0];
    if constexpr (kChannels == 3) {
      (rows_ + groups_)[group] = c.g * scale_[1] + bias_[1];
      (rows_ + 2 * groups_)[group] = c.b * scale_[2] + bias_[2];
    }
  }

  PIXEL_FN void end_row(int y) const {
    store_finished(*work_, reinterpret_cast<Floats*>(rows_), work_->resamplers[0].columns.groups,
                   y);
  }

 private:
  const Work* work_;
  Vector* rows_;
  int groups_;
  float scale_[kChannels], bias_[kChannels];
};

// One channel has no others to take turns with, so its floats need no row to wait in.
class StreamingWriter {
 public:
  static bool suits(const Work& work) {
    const View& view = work.view;
    return view.channels == 1 && view.dtype == kFloat32 && view.stride_x == 1 &&
           view.out_width % kGroupSize == 0 && view.stride_y % kGroupSize == 0 &&
           reinterpret_cast<uintptr_t>(work.out) % sizeof(Floats) == 0;
  }

  explicit StreamingWriter(const Work& work)
      : row_(reinterpret_cast<float*>(work.out)),
        stride_(work.view.stride_y),
        scale_(work.view.scale[0]),
        bias_(work.view.bias[0]) {}

  PIXEL_FN void operator()(Rgb<Floats> c, int group) const {
    store_group<kFloat32>(row_ + group * kGroupSize, c.r * scale_ + bias_, true);
  }

  PIXEL_FN void end_row(int) {
    row_ += stride_;
    look_up_ahead(row_);
  }

 private:
  float* row_;
  Offset stride_;
  float scale_, bias_;
};

}  // namespace
}  // namespace gpuload
