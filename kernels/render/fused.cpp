// The fused pass over one picture. Compiled twice: ISA names the namespace of each build.
//
//   uint8 rows --horizontal--> ring of float rows --vertical, matrix, colour steps, scale-->
//              one row a channel --convert--> the batch
//
// Each source row is resampled once, when the first output row needs it, so all the rows in
// between stay in the first-level cache.
#include "render/fused.h"

#include "render/lines.h"
#include "render/simd.h"
#include "render/sinks.h"

namespace gpuload::ISA {
namespace {

void fill_group(const Step& step, Rgb<Floats>& c, int x, int y) {
  for (int i = 0; i < kGroupSize; ++i) {
    if (!fills(step, x + i, y)) continue;
    c.r[i] = fill_value(step, x + i, y, 0);
    c.g[i] = fill_value(step, x + i, y, 1);
    c.b[i] = fill_value(step, x + i, y, 2);
  }
}

PIXEL_FN Rgb<Floats> apply_steps(const Step* steps, int count, Rgb<Floats> c, float mean, int x,
                                 int y) {
  for (const Step* step = steps; step < steps + count; ++step) {
    if (!is_fill(*step))
      c = recolour(*step, c, mean);
    else if (step->kind == kFillOutside || (y >= step->y0 && y < step->y1))
      fill_group(*step, c, x, y);
  }
  return c;
}

// kYuv is the usual shape of matrix for three planes. Leaving out its zeros changes no bit.
enum Planes { kOne, kYuv, kThree };

bool is_yuv(const float* m) { return m[1] == 0 && m[10] == 0 && m[0] == m[4] && m[0] == m[8]; }

template <Planes planes>
PIXEL_FN Rgb<Floats> to_rgb(const float* m, const Line* lines, int group) {
  const Floats first = lines[0][group];
  if constexpr (planes == kOne)
    return {first * m[0] + m[3], first * m[4] + m[7], first * m[8] + m[11]};
  const Floats second = lines[1][group], third = lines[2][group];
  if constexpr (planes == kThree) return affine(m, Rgb<Floats>{first, second, third});
  const Floats luma = first * m[0];
  return {luma + (third * m[2] + m[3]), (luma + second * m[5]) + (third * m[6] + m[7]),
          (luma + second * m[9]) + m[11]};
}

// Gives `sink` the pixels after the first `step_count` steps. It is a copy, which stays in
// registers across the stores.
template <Planes planes, bool kSteps, class Sink>
Sink paint(const Work& work, int step_count, float mean, Sink sink) {
  constexpr int kCount = planes == kOne ? 1 : 3;
  float m[12];
  job_matrix(work.picture, work.job, m);
  Lines sources[kCount];
  for (int p = 0; p < kCount; ++p) sources[p] = Lines(work, p);
  const int groups = work.resamplers[0].columns.groups;

  for (int y = 0; y < work.view.out_height; ++y) {
    Line lines[3];
#pragma GCC unroll 3
    for (int p = 0; p < kCount; ++p) lines[p] = sources[p].line(y);
#pragma GCC unroll 2
    for (int group = 0; group < groups; ++group) {
      Rgb<Floats> c = clamp_levels(to_rgb<planes>(m, lines, group));
      if constexpr (kSteps)
        c = apply_steps(work.view.steps, step_count, c, mean, group * kGroupSize, y);
      sink(c, group);
    }
    sink.end_row(y);
  }
  return sink;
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

// As `paint`, with the same bits, for a plain crop.
template <int kCount, bool kFlip, class Sink>
Sink crop(const Work& work, Sink sink) {
  const int groups = work.resamplers[0].columns.groups;
  for (int y = 0; y < work.view.out_height; ++y) {
    const Byte* rows[kCount];
    for (int p = 0; p < kCount; ++p) {
      const Resampler& taps = work.resamplers[p];
      const Plane& plane = work.picture.planes[p];
      rows[p] = work.samples + plane.offset + Offset(taps.rows.first[y]) * plane.stride +
                taps.columns.first[kFlip ? kGroupSize - 1 : 0];
    }
#pragma GCC unroll 2
    for (int group = 0; group < groups; ++group) {
      Floats c[kCount];
      for (int p = 0; p < kCount; ++p)
        c[p] = load_levels<kFlip>(rows[p] + (kFlip ? -group : group) * kGroupSize);
      sink({c[0], c[1 % kCount], c[2 % kCount]}, group);
    }
    sink.end_row(y);
  }
  return sink;
}

template <class Sink>
Sink paint_into(const Work& work, int step_count, float mean, Sink sink) {
  const bool colour = work.picture.plane_count == 3;
  if (!step_count && is_plain_crop(work)) {
    auto* chosen = work.view.flip ? (colour ? crop<3, true, Sink> : crop<1, true, Sink>)
                                  : (colour ? crop<3, false, Sink> : crop<1, false, Sink>);
    return chosen(work, sink);
  }
  auto* chosen = step_count ? (colour ? paint<kThree, true, Sink> : paint<kOne, true, Sink>)
                 : !colour  ? paint<kOne, false, Sink>
                 : is_yuv(work.picture.to_rgb) ? paint<kYuv, false, Sink>
                                               : paint<kThree, false, Sink>;
  return chosen(work, step_count, mean, sink);
}

}  // namespace

void render_picture(const Work& work) {
  const View& view = work.view;
  float mean = 0;
  if (view.mean_step >= 0) {
    // No picture is kept whole, so its mean costs a pass of its own, up to the step that needs it.
    const GreySum sum = paint_into(work, view.mean_step, 0, GreySum{view.out_width});
    mean = float(sum.total / view.out_width / view.out_height);
  }
  if (view.channels == 3)
    paint_into(work, view.step_count, mean, Writer<3>(work));
  else if (StreamingWriter::suits(work))
    paint_into(work, view.step_count, mean, StreamingWriter(work));
  else
    paint_into(work, view.step_count, mean, Writer<1>(work));
  // Streaming stores are unordered, and must have landed before another process hears of them.
  if (work.is_last) finish_stores();
}

}  // namespace gpuload::ISA
