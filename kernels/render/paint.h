// The loop of the fused pass, for vectors of one group or of two.
#pragma once

#include "render/lines.h"

namespace gpuload {
namespace {

// kYuv is the usual shape of matrix for three planes. Leaving out its zeros changes no bit.
enum Planes { kOne, kYuv, kThree };

bool is_yuv(const float* m) { return m[1] == 0 && m[10] == 0 && m[0] == m[4] && m[0] == m[8]; }

template <Planes planes, class Vector>
PIXEL_FN Rgb<Vector> to_rgb(const float* m, const Line<Vector>* lines, int group) {
  const Vector first = lines[0][group];
  if constexpr (planes == kOne)
    return {first * m[0] + m[3], first * m[4] + m[7], first * m[8] + m[11]};
  const Vector second = lines[1][group], third = lines[2][group];
  if constexpr (planes == kThree) return affine(m, Rgb<Vector>{first, second, third});
  const Vector luma = first * m[0];
  return {luma + (third * m[2] + m[3]), (luma + second * m[5]) + (third * m[6] + m[7]),
          (luma + second * m[9]) + m[11]};
}

// `sink` is a copy, which stays in registers across the stores.
template <class Vector, Planes planes, class Sink>
void paint(const Work& work, Sink sink) {
  constexpr int kCount = planes == kOne ? 1 : 3;
  float m[12];
  job_matrix(work.picture, work.job, m);
  Lines<Vector> sources[kCount];
  for (int p = 0; p < kCount; ++p) sources[p] = Lines<Vector>(work, p);
  const int groups = vectors_of<Vector>(work.resamplers[0].columns);

  for (int y = 0; y < work.view.out_height; ++y) {
    Line<Vector> lines[3];
#pragma GCC unroll 3
    for (int p = 0; p < kCount; ++p) lines[p] = sources[p].line(y);
#pragma GCC unroll 2
    for (int group = 0; group < groups; ++group)
      sink(clamp_levels(to_rgb<planes>(m, lines, group)), group);
    sink.end_row(y);
  }
}

template <class Vector, class Sink>
void paint_any(const Work& work, Sink sink) {
  auto* chosen = work.picture.plane_count == 1 ? paint<Vector, kOne, Sink>
                 : is_yuv(work.picture.to_rgb) ? paint<Vector, kYuv, Sink>
                                               : paint<Vector, kThree, Sink>;
  chosen(work, sink);
}

// Grey or RGB samples that need neither a resample nor a matrix.
bool is_plain_crop(const Work& work) {
  const Picture& picture = work.picture;
  for (int p = 0; p < picture.plane_count; ++p)
    if (!work.resamplers[p].only_crops()) return false;
  for (int i = 0; i < 12; ++i)
    if (picture.to_rgb[i] != (i % 4 == (picture.plane_count == 1 ? 0 : i / 4))) return false;
  return !work.job.invert;
}

}  // namespace
}  // namespace gpuload
