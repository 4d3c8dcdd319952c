#include "render/taps.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "colour.h"

namespace gpuload {
namespace {

// The samples [first, end) under one output's filter. Never empty.
struct Reach {
  int first, end;
  float centre, slope;
};

template <bool kCubic>
PIXEL_FN Reach reach(const Axis& axis, int i) {
  const float stretch = greater(axis.scale, 1.0f), radius = kCubic ? 2 * stretch : stretch;
  const float centre =
      lesser(greater(axis.start + (i + 0.5f) * axis.scale, float(axis.first)), float(axis.end));
  return {greater(int(centre - radius + 0.5f), axis.first),
          lesser(int(centre + radius + 0.5f), axis.end), centre - 0.5f, 1 / stretch};
}

template <bool kCubic>
PIXEL_FN float weight(const Reach& reach, int sample) {
  const float offset = sample - reach.centre, distance = greater(offset, -offset) * reach.slope;
  return kCubic ? cubic(distance) : greater(1 - distance, 0.0f);
}

// The filters of all outputs along one axis. A still image pays for them alone, so each loop runs
// over the outputs, without a branch, for the compiler to vectorise.
struct Filters {
  int most;
  std::vector<int32_t> first, count;
  std::vector<float> centres, totals;
  std::vector<float> weights;  // [tap][output], 0 past an output's count

  // Zero weights at the ends are left out, so that an unscaled picture has one tap.
  template <bool kCubic>
  void find_reaches(const Axis axis, int size) {
    first.resize(size);
    count.resize(size);
    centres.resize(size);
    int longest = 1;
#pragma GCC ivdep
    for (int i = 0; i < size; ++i) {
      Reach taps = reach<kCubic>(axis, i);
      taps.end -= (taps.end - taps.first > 1) & (weight<kCubic>(taps, taps.end - 1) == 0);
      taps.first += (taps.end - taps.first > 1) & (weight<kCubic>(taps, taps.first) == 0);
      first[i] = taps.first;
      count[i] = taps.end - taps.first;
      centres[i] = taps.centre;
      longest = greater(longest, taps.end - taps.first);
    }
    most = longest;
  }

  template <bool kCubic>
  void weigh(float slope, int size) {
    totals.assign(size, 0);
    weights.resize(size_t(most) * size);
    for (int k = 0; k < most; ++k) {
      float* row = &weights[size_t(k) * size];
#pragma GCC ivdep
      for (int i = 0; i < size; ++i) {
        const float inside = weight<kCubic>({0, 0, centres[i], slope}, first[i] + k);
        row[i] = k < count[i] ? inside : 0;
        totals[i] += row[i];
      }
    }
  }
};

template <bool kCubic>
Filters& filled(Filters& filters, const Axis& axis, int size) {
  filters.find_reaches<kCubic>(axis, size);
  filters.weigh<kCubic>(reach<kCubic>(axis, 0).slope, size);
  return filters;
}

Filters& filters_along(const Axis& axis, int size, bool cubic) {
  static thread_local Filters filters;
  return cubic ? filled<true>(filters, axis, size) : filled<false>(filters, axis, size);
}

// Rounding the running sum makes each output's weights add up to exactly kWeightOne.
void round_to_fixed_point(Filters& filters, int size) {
  float* sums = filters.weights.data();
  for (size_t at = size; at < filters.weights.size(); ++at) sums[at] += sums[at - size];
  for (int k = 0; k < filters.most; ++k, sums += size)
    for (int i = 0; i < size; ++i) sums[i] = int(sums[i] / filters.totals[i] * kWeightOne + 0.5f);
  for (int k = filters.most - 1; k > 0; --k) {
    float* row = &filters.weights[size_t(k) * size];
    for (int i = 0; i < size; ++i) row[i] -= row[i - size];
  }
}

// False if some load's 16 bytes would not hold a pair of taps for each of its outputs.
bool plan_shuffles(ColumnTaps& columns, int loads) {
  const int outputs = kGroupSize / loads;
  columns.bases.resize(columns.groups * loads);
  columns.shuffles.resize(columns.groups * kGroupSize * 4);
  for (int load = 0; load < columns.groups * loads; ++load) {
    const int32_t* first = &columns.first[load * outputs];
    const int32_t base = columns.bases[load] = *std::min_element(first, first + outputs);
    for (int i = 0; i < outputs; ++i) {
      const int at = first[i] - base;
      if (at > 14) return false;
      const uint8_t widen_two[4] = {uint8_t(at), 0x80, uint8_t(at + 1), 0x80};
      std::memcpy(&columns.shuffles[(load * outputs + i) * 4], widen_two, 4);
    }
  }
  return true;
}

void plan_columns(ColumnTaps& columns, const Axis& axis, int width, bool flip, bool cubic) {
  Filters& filters = filters_along(axis, width, cubic);
  round_to_fixed_point(filters, width);
  const int most = filters.most;
  const int pairs = columns.pairs = (most + 1) / 2;
  const int padded = (columns.groups = (width + kGroupSize - 1) / kGroupSize) * kGroupSize;
  columns.first.resize(padded);
  columns.weights.assign(size_t(padded) * pairs * 2, 0);
  for (int x = 0; x < padded; ++x) {
    const int column = flip ? std::max(width - 1 - x, 0) : std::min(x, width - 1);
    columns.first[x] = filters.first[column] - axis.first;
    int16_t* weights =
        &columns.weights[(size_t(x / kGroupSize) * pairs * kGroupSize + x % kGroupSize) * 2];
    for (int k = 0; k < most; ++k)
      weights[k / 2 * kGroupSize * 2 + k % 2] =
          int16_t(filters.weights[size_t(k) * width + column]);
  }
  columns.wide.loads = -1;
  columns.is_run = most == 1;
  for (int x = 1; x < padded && columns.is_run; ++x)
    columns.is_run = columns.first[x] - columns.first[x - 1] == (flip ? -1 : 1);
  columns.loads = plan_shuffles(columns, 1) ? 1 : plan_shuffles(columns, 2) ? 2 : 0;
}

void plan_rows(RowTaps& rows, const Axis& axis, int height, bool cubic) {
  const Filters& filters = filters_along(axis, height, cubic);
  rows.most = filters.most;
  rows.fixed.clear();
  rows.first = filters.first;
  for (int32_t& first : rows.first) first -= axis.first;
  rows.count = filters.count;
  rows.weights.resize(filters.weights.size());
  for (int k = 0; k < filters.most; ++k)
    for (int y = 0; y < height; ++y)
      rows.weights[size_t(y) * filters.most + k] =
          filters.weights[size_t(k) * height + y] / (filters.totals[y] * kWeightOne);
}

}  // namespace

void Resampler::fix_rows() {
  if (!rows.fixed.empty()) return;
  rows.fixed.resize(rows.weights.size());
  for (size_t i = 0; i < rows.weights.size(); ++i)
    rows.fixed[i] = int16_t(std::lrint(rows.weights[i] * kWeightOne * kWeightOne));
}

bool Resampler::widen() {
  WideTaps& wide = columns.wide;
  if (wide.loads >= 0) return wide.loads;
  const int vectors = columns.groups / 2, pairs = columns.pairs;
  wide.bases.resize(vectors);
  wide.lanes.resize(size_t(vectors) * (1 + pairs));
  WideLanes* lanes = wide.lanes.data();
  int last = 0;
  for (int k = 0; k < vectors; ++k) {
    const int32_t* first = &columns.first[k * kWideSize];
    const int32_t base = wide.bases[k] = *std::min_element(first, first + kWideSize);
    for (int i = 0; i < kWideSize; ++i) {
      lanes->pairs[i][0] = int16_t(first[i] - base);
      lanes->pairs[i][1] = int16_t(first[i] - base + 1);
      last = std::max(last, first[i] - base + 1);
    }
    ++lanes;
    for (int pair = 0; pair < pairs; ++pair, ++lanes)
      for (int half = 0; half < 2; ++half)
        std::memcpy(lanes->pairs[half * kGroupSize],
                    &columns.weights[(size_t(2 * k + half) * pairs + pair) * kGroupSize * 2],
                    sizeof(WideLanes) / 2);
  }
  return wide.loads = last < 64 ? 1 : last < 128 ? 2 : 0;
}

void Resampler::prepare(const View& view, const Picture& picture, const Plane& plane,
                        const Resampler& other) {
  const Axis x = x_axis(view, picture, plane), y = y_axis(view, picture, plane);
  const Key key = {x.start, x.scale, y.start,        y.scale,         x.first,   y.first,
                   x.end,   y.end,   view.out_width, view.out_height, view.flip, view.cubic};
  if (std::memcmp(&key, &key_, sizeof key) == 0) return;
  key_ = {};  // so that half-made weights are never reused, should an allocation throw
  if (std::memcmp(&key, &other.key_, sizeof key) == 0) {
    columns = other.columns;
    rows = other.rows;
  } else {
    plan_columns(columns, x, view.out_width, view.flip, view.cubic);
    plan_rows(rows, y, view.out_height, view.cubic);
  }

  int ring_rows = 1;
  while (ring_rows < rows.most) ring_rows *= 2;
  ring_mask = ring_rows - 1;
  const size_t row_floats = size_t(columns.groups) * kGroupSize;
  // `line`, the six rows of `finished` and the ring, with room to align them to a cache line.
  storage_.resize((ring_rows + 7) * row_floats + 16);
  line = reinterpret_cast<float*>((reinterpret_cast<uintptr_t>(storage_.data()) + 63) &
                                  ~uintptr_t(63));
  finished = line + row_floats;
  ring = finished + 6 * row_floats;
  key_ = key;
}

}  // namespace gpuload
