// The fused pass over one picture. Compiled twice: ISA names the namespace of each build.
//
//   uint8 rows --horizontal--> ring of float rows --vertical--> one line a plane
//              --matrix, colour steps, scale, convert--> the batch
//
// Each source row is resampled once, when the first output row needs it, so all the rows in
// between stay in the first-level cache.
#include "fused.h"

#include "lanes.h"

namespace gpuload::ISA {
namespace {

// Produces the output rows of one plane, from top to bottom.
class Lines {
 public:
  Lines() = default;
  Lines(const Work& work, int plane)
      : taps_(&work.resamplers[plane]),
        samples_(work.samples + work.picture.planes[plane].offset),
        stride_(work.picture.planes[plane].stride) {}

  const Lanes* line(int y) {
    const int first = taps_->rows.first[y], count = taps_->rows.count[y];
    for (next_ = greater(next_, first); next_ < first + count; ++next_)
      resample_row(taps_->columns, samples_ + Offset(next_) * stride_, ring_row(next_));

    const float* weights = &taps_->rows.weights[size_t(y) * taps_->rows.most];
    if (count == 1) blend<1, false>(first, weights);
    if (count == 2) blend<2, false>(first, weights);
    if (count >= 3) blend<3, false>(first, weights);
    int k = 3;
    for (; k + 2 <= count; k += 2) blend<2, true>(first + k, weights + k);
    if (k < count) blend<1, true>(first + k, weights + k);
    return reinterpret_cast<const Lanes*>(taps_->line);
  }

 private:
  Lanes* ring_row(int row) const {
    return reinterpret_cast<Lanes*>(taps_->ring) +
           size_t(row & taps_->ring_mask) * taps_->columns.groups;
  }

  template <int kCount, bool kAdd>
  void blend(int first, const float* weights) const {
    const Lanes* rows[kCount];
    Lanes shares[kCount];
    for (int k = 0; k < kCount; ++k) {
      rows[k] = ring_row(first + k);
      shares[k] = constant<Lanes>(weights[k]);
    }
    Lanes* out = reinterpret_cast<Lanes*>(taps_->line);
    for (int group = 0, groups = taps_->columns.groups; group < groups; ++group) {
      Lanes sum = rows[0][group] * shares[0];
      for (int k = 1; k < kCount; ++k) sum += rows[k][group] * shares[k];
      out[group] = kAdd ? out[group] + sum : sum;
    }
  }

  Resampler* taps_ = nullptr;
  const Byte* samples_ = nullptr;
  int stride_ = 0, next_ = 0;
};

void fill_lanes(const Step& step, Rgb<Lanes>& c, int x, int y) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!fills(step, x + lane, y)) continue;
    c.r[lane] = fill_value(step, x + lane, y, 0);
    c.g[lane] = fill_value(step, x + lane, y, 1);
    c.b[lane] = fill_value(step, x + lane, y, 2);
  }
}

PIXEL_FN Rgb<Lanes> apply_steps(const Step* steps, int count, Rgb<Lanes> c, float mean, int x,
                                int y) {
  for (const Step* step = steps; step < steps + count; ++step) {
    if (!is_fill(*step))
      c = recolour(*step, c, mean);
    else if (step->kind == kFillOutside || (y >= step->y0 && y < step->y1))
      fill_lanes(*step, c, x, y);
  }
  return c;
}

// Calls sink(colour, x, y) for every kLanes pixels, after the first `step_count` steps.
template <int kPlanes, bool kSteps, class Sink>
void paint(const Work& work, int step_count, float mean, Sink& shared_sink) {
  Sink sink = shared_sink;  // a local copy stays in registers across the stores
  float m[12];
  job_matrix(work.picture, work.job, m);
  Lines planes[kPlanes];
  for (int p = 0; p < kPlanes; ++p) planes[p] = Lines(work, p);
  const int groups = work.resamplers[0].columns.groups;

  for (int y = 0; y < work.view.out_height; ++y) {
    const Lanes* lines[kPlanes];
    for (int p = 0; p < kPlanes; ++p) lines[p] = planes[p].line(y);
    for (int group = 0; group < groups; ++group) {
      const Lanes first = lines[0][group];
      Rgb<Lanes> c;
      if constexpr (kPlanes == 3)
        c = affine(m, Rgb<Lanes>{first, lines[1][group], lines[2][group]});
      else
        c = {first * m[0] + m[3], first * m[4] + m[7], first * m[8] + m[11]};
      c = clamp_levels(c);
      if constexpr (kSteps)
        c = apply_steps(work.view.steps, step_count, c, mean, group * kLanes, y);
      sink(c, group * kLanes, y);
    }
  }
  shared_sink = sink;
}

template <class Sink>
void paint_into(const Work& work, int step_count, float mean, Sink& sink) {
  const bool colour = work.picture.plane_count == 3;
  if (step_count)
    (colour ? paint<3, true, Sink> : paint<1, true, Sink>)(work, step_count, mean, sink);
  else
    (colour ? paint<3, false, Sink> : paint<1, false, Sink>)(work, 0, mean, sink);
}

struct GreySum {
  int width;
  Lanes row = {};
  double total = 0;

  PIXEL_FN void operator()(Rgb<Lanes> c, int x, int) {
    const Lanes columns = Lanes{0, 1, 2, 3, 4, 5, 6, 7} + float(x);
    row += columns < float(width) ? grey(c) : Lanes{};
    if (x + kLanes < width) return;
    for (int lane = 0; lane < kLanes; ++lane) total += row[lane];
    row = Lanes{};
  }
};

// kStream: the rows are contiguous, aligned and a whole number of vectors long.
template <Dtype dtype, int kChannels, bool kStream>
struct Writer {
  using Type = typename Element<dtype>::Type;
  Type* out;
  Offset stride_c, stride_y, stride_x;
  int width;
  float scale[3], bias[3];

  PIXEL_FN void write(Lanes levels, int channel, int x, int y) const {
    const Lanes values = levels * scale[channel] + bias[channel];
    Type* row = out + channel * stride_c + y * stride_y;
    if (kStream || (stride_x == 1 && x + kLanes <= width))
      return store_lanes<dtype>(row + x, values, kStream);
    Type converted[kLanes];
    store_lanes<dtype>(converted, values, false);
    for (int lane = 0, count = lesser(kLanes, width - x); lane < count; ++lane)
      row[(x + lane) * stride_x] = converted[lane];
  }

  PIXEL_FN void operator()(Rgb<Lanes> c, int x, int y) const {
    write(c.r, 0, x, y);
    if constexpr (kChannels == 3) {
      write(c.g, 1, x, y);
      write(c.b, 2, x, y);
    }
  }
};

template <Dtype dtype, int kChannels, bool kStream>
void write_picture(const Work& work, float mean) {
  const View& v = work.view;
  Writer<dtype, kChannels, kStream> writer = {
      reinterpret_cast<typename Element<dtype>::Type*>(work.out),
      v.stride_c,
      v.stride_y,
      v.stride_x,
      v.out_width,
      {v.scale[0], v.scale[1], v.scale[2]},
      {v.bias[0], v.bias[1], v.bias[2]}};
  paint_into(work, v.step_count, mean, writer);
}

template <Dtype dtype>
void write_as(const Work& work, float mean) {
  const View& v = work.view;
  const Offset elements = v.out_width | v.stride_y | (v.channels == 3 ? v.stride_c : 0);
  const bool stream = v.stride_x == 1 && elements % kLanes == 0 &&
                      reinterpret_cast<uintptr_t>(work.out) % sizeof(Lanes) == 0;
  if (v.channels == 3)
    (stream ? write_picture<dtype, 3, true> : write_picture<dtype, 3, false>)(work, mean);
  else
    (stream ? write_picture<dtype, 1, true> : write_picture<dtype, 1, false>)(work, mean);
}

}  // namespace

void render_picture(const Work& work) {
  const View& view = work.view;
  float mean = 0;
  if (view.mean_step >= 0) {
    GreySum sum = {view.out_width};
    paint_into(work, view.mean_step, 0, sum);
    mean = float(sum.total / view.out_width / view.out_height);
  }
  if (view.dtype == kFloat32) write_as<kFloat32>(work, mean);
  if (view.dtype == kFloat16) write_as<kFloat16>(work, mean);
  if (view.dtype == kBfloat16) write_as<kBfloat16>(work, mean);
  if (view.dtype == kUint8) write_as<kUint8>(work, mean);
  finish_stores();
}

}  // namespace gpuload::ISA
