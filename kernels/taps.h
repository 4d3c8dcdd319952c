// Filter weights for the CPU kernel, worked out once for a clip and reused for its pictures.
#pragma once

#include <cstdint>
#include <vector>

#include "plan.h"

namespace gpuload {

constexpr int kLanes = 8;
constexpr int kWeightOne = 1 << 14;

// Horizontal weights in 14-bit fixed point, for groups of kLanes outputs and pairs of taps.
struct ColumnTaps {
  int groups = 0, pairs = 0;
  std::vector<int32_t> first;    // [group][lane]: the first sample, from the window's left edge
  std::vector<int16_t> weights;  // [group][pair][lane][2]

  // Where the taps of every four outputs start within 16 bytes, one byte shuffle fetches them.
  bool compact = false;
  std::vector<int32_t> bases;     // [group][half]
  std::vector<uint8_t> shuffles;  // [group][lane][4]
};

// Vertical weights. They also undo the fixed-point scale.
struct RowTaps {
  int most = 0;
  std::vector<int32_t> first, count;  // [row], from the window's top edge
  std::vector<float> weights;         // [row][most]
};

// One plane's weights, and the rows that it works in.
class Resampler {
 public:
  void prepare(const View& view, const Picture& picture, const Plane& plane);

  ColumnTaps columns;
  RowTaps rows;
  float* ring = nullptr;  // ring_mask + 1 horizontally resampled rows
  int ring_mask = 0;
  float* line = nullptr;  // one finished row

 private:
  struct Key {
    float start_x, scale_x, start_y, scale_y;
    int x0, y0, x1, y1, width, height, flip;
  };
  Key key_{};
  std::vector<float> storage_;
};

}  // namespace gpuload
