#include "taps.h"

#include <algorithm>
#include <cstring>

#include "colour.h"

namespace gpuload {
namespace {

// The filter without the zero weights at its ends, so that an unscaled picture has one tap.
Reach trimmed_reach(const Axis& axis, int i) {
  Reach taps = reach(axis, i);
  while (taps.end - taps.first > 1 && weight(taps, taps.end - 1) == 0) --taps.end;
  while (taps.end - taps.first > 1 && weight(taps, taps.first) == 0) ++taps.first;
  return taps;
}

float total_weight(const Reach& taps) {
  float total = 0;
  for (int i = taps.first; i < taps.end; ++i) total += weight(taps, i);
  return total;
}

int most_taps(const Axis& axis, int size) {
  int most = 1;
  for (int i = 0; i < size; ++i) {
    const Reach taps = trimmed_reach(axis, i);
    most = std::max(most, taps.end - taps.first);
  }
  return most;
}

bool plan_shuffles(ColumnTaps& columns, int loads) {
  const int lanes = kLanes / loads;
  columns.bases.resize(columns.groups * loads);
  columns.shuffles.resize(columns.groups * kLanes * 4);
  for (int load = 0; load < columns.groups * loads; ++load) {
    const int32_t* first = &columns.first[load * lanes];
    const int32_t base = columns.bases[load] = *std::min_element(first, first + lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int at = first[lane] - base;
      if (at > 14) return false;
      const uint8_t widen_two[4] = {uint8_t(at), 0x80, uint8_t(at + 1), 0x80};
      std::memcpy(&columns.shuffles[(load * lanes + lane) * 4], widen_two, 4);
    }
  }
  return true;
}

void plan_columns(ColumnTaps& columns, const Axis& axis, int width, bool flip) {
  columns.groups = (width + kLanes - 1) / kLanes;
  columns.pairs = (most_taps(axis, width) + 1) / 2;
  columns.first.resize(columns.groups * kLanes);
  columns.weights.assign(size_t(columns.groups) * columns.pairs * kLanes * 2, 0);
  for (int x = 0; x < columns.groups * kLanes; ++x) {
    const int column = std::min(x, width - 1);
    const Reach taps = trimmed_reach(axis, flip ? width - 1 - column : column);
    columns.first[x] = taps.first - axis.first;
    int16_t* weights =
        &columns.weights[(size_t(x / kLanes) * columns.pairs * kLanes + x % kLanes) * 2];
    // Rounding the running sum makes the weights add up to exactly one.
    const float total = total_weight(taps);
    float running = 0;
    for (int k = 0, given = 0; k < taps.end - taps.first; ++k) {
      running += weight(taps, taps.first + k);
      const int due = int(running / total * kWeightOne + 0.5f);
      weights[k / 2 * kLanes * 2 + k % 2] = int16_t(due - given);
      given = due;
    }
  }
  columns.loads = plan_shuffles(columns, 1) ? 1 : plan_shuffles(columns, 2) ? 2 : 0;
}

void plan_rows(RowTaps& rows, const Axis& axis, int height) {
  rows.most = most_taps(axis, height);
  rows.first.resize(height);
  rows.count.resize(height);
  rows.weights.resize(size_t(height) * rows.most);
  for (int y = 0; y < height; ++y) {
    const Reach taps = trimmed_reach(axis, y);
    rows.first[y] = taps.first - axis.first;
    rows.count[y] = taps.end - taps.first;
    const float total = total_weight(taps) * kWeightOne;
    for (int k = 0; k < rows.count[y]; ++k)
      rows.weights[size_t(y) * rows.most + k] = weight(taps, taps.first + k) / total;
  }
}

}  // namespace

void Resampler::prepare(const View& view, const Picture& picture, const Plane& plane) {
  const Axis x = x_axis(view, picture, plane), y = y_axis(view, picture, plane);
  const Key key = {x.start, x.scale, y.start,        y.scale,         x.first,  y.first,
                   x.end,   y.end,   view.out_width, view.out_height, view.flip};
  if (std::memcmp(&key, &key_, sizeof key) == 0) return;
  key_ = {};
  plan_columns(columns, x, view.out_width, view.flip);
  plan_rows(rows, y, view.out_height);

  int ring_rows = 1;
  while (ring_rows < rows.most) ring_rows *= 2;
  ring_mask = ring_rows - 1;
  const size_t row_floats = size_t(columns.groups) * kLanes;
  storage_.resize((ring_rows + 7) * row_floats + 16);
  line = reinterpret_cast<float*>((reinterpret_cast<uintptr_t>(storage_.data()) + 63) &
                                  ~uintptr_t(63));
  finished = line + row_floats;
  ring = finished + 6 * row_floats;
  key_ = key;
}

}  // namespace gpuload
