// The separable resample of one plane, an output row at a time.
#pragma once

#include "render/fused.h"
#include "render/simd.h"

namespace gpuload {
namespace {

template <class Vector>
PIXEL_FN int vectors_of(const ColumnTaps& columns) {
  return unsigned(columns.groups) / (sizeof(Vector) / sizeof(Floats));
}

// An output row that lacks only its last sum, which is left to the loop that uses it.
template <class Vector>
struct Line {
  const Vector *upper, *lower;
  Vector upper_share, lower_share;

  PIXEL_FN Vector operator[](int group) const {
    return upper[group] * upper_share + lower[group] * lower_share;
  }
};

// Rows must be asked for from top to bottom, since the ring holds only the latest source rows. A
// Line points into the Resampler, and is valid until the next is asked for.
template <class Vector>
class Lines {
 public:
  Lines() = default;
  Lines(const Work& work, int plane)
      : taps_(&work.resamplers[plane]),
        samples_(work.samples + work.picture.planes[plane].offset),
        stride_(work.picture.planes[plane].stride) {
    const int from = taps_->columns.first.front(), to = taps_->columns.first.back();
    ahead_ =
        reinterpret_cast<uintptr_t>(samples_) + Offset(kRowsAhead) * stride_ + lesser(from, to);
    ahead_bytes_ = greater(from, to) - lesser(from, to) + kCacheLine;
  }

  PIXEL_FN Line<Vector> line(int y) {
    const int first = taps_->rows.first[y], count = taps_->rows.count[y], last = first + count - 1;
    for (next_ = greater(next_, first); next_ <= last; ++next_) {
      prefetch_row(next_);
      resample_row(taps_->columns, samples_ + Offset(next_) * stride_, ring_row(next_));
    }

    const float* weights = &taps_->rows.weights[size_t(y) * taps_->rows.most];
    if (count > 2)
      return {sum_rows(first, weights, count - 1), ring_row(last), constant<Vector>(1),
              constant<Vector>(weights[count - 1])};
    return {ring_row(first), ring_row(last), constant<Vector>(weights[0]),
            constant<Vector>(count == 2 ? weights[1] : 0)};
  }

 private:
  static constexpr int kCacheLine = 64, kRowsAhead = 12;

  // A clip's planes outgrow the caches. It may pass the plane's end, since a prefetch never faults.
  PIXEL_FN void prefetch_row(int row) const {
    for (int at = 0; at < ahead_bytes_; at += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + Offset(row) * stride_ + at), 0, 3);
  }

  Vector* ring_row(int row) const {
    return reinterpret_cast<Vector*>(taps_->ring) +
           size_t(row & taps_->ring_mask) * vectors_of<Vector>(taps_->columns);
  }

  const Vector* sum_rows(int first, const float* weights, int count) const {
    blend<2, false>(first, weights);
    int k = 2;
    for (; k + 2 <= count; k += 2) blend<2, true>(first + k, weights + k);
    if (k < count) blend<1, true>(first + k, weights + k);
    return reinterpret_cast<const Vector*>(taps_->line);
  }

  template <int kCount, bool kAdd>
  void blend(int first, const float* weights) const {
    const Vector* rows[kCount];
    Vector shares[kCount];
    for (int k = 0; k < kCount; ++k) {
      rows[k] = ring_row(first + k);
      shares[k] = constant<Vector>(weights[k]);
    }
    Vector* out = reinterpret_cast<Vector*>(taps_->line);
    for (int group = 0, groups = vectors_of<Vector>(taps_->columns); group < groups; ++group) {
      Vector sum = rows[0][group] * shares[0];
      for (int k = 1; k < kCount; ++k) sum += rows[k][group] * shares[k];
      out[group] = kAdd ? out[group] + sum : sum;
    }
  }

  Resampler* taps_ = nullptr;
  const Byte* samples_ = nullptr;
  uintptr_t ahead_ = 0;
  int stride_ = 0, next_ = 0, ahead_bytes_ = 0;
};

}  // namespace
}  // namespace gpuload
