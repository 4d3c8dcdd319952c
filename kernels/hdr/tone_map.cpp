#include "hdr/tone_map.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace gpuload::hdr {
namespace {

// Light is counted in SDR whites.
constexpr double kWhiteNits = 203;  // the reference white of BT.2408
constexpr double kPeakNits = 1000;  // of the reference display, for HLG and PQ alike
constexpr double kHlgGamma = 1.2, kSdrGamma = 2.4;

// Tiles keep a turned picture's columns in the processor's cache.
constexpr int kTileWidth = 128, kTileHeight = 32;

// The transfer functions of BT.2100.
constexpr double kM1 = 2610.0 / 16384, kM2 = 2523.0 / 32;
constexpr double kC1 = 3424.0 / 4096, kC2 = 2413.0 / 128, kC3 = 2392.0 / 128;

double pq_to_nits(double signal) {
  const double root = std::pow(signal, 1 / kM2);
  return 10000 * std::pow(std::max(root - kC1, 0.0) / (kC2 - kC3 * root), 1 / kM1);
}

double nits_to_pq(double nits) {
  const double power = std::pow(nits / 10000, kM1);
  return std::pow((kC1 + kC2 * power) / (1 + kC3 * power), kM2);
}

double hlg_to_scene(double signal) {
  if (signal <= 0.5) return signal * signal / 3;
  return (std::exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
}

// The EETF of BT.2390: no change up to a knee, and then a spline that takes the peak to white.
double rolled_off(double light) {
  const double peak = nits_to_pq(kPeakNits), top = nits_to_pq(kWhiteNits) / peak;
  const double knee = 1.5 * top - 0.5, signal = nits_to_pq(light * kWhiteNits) / peak;
  if (signal <= knee) return light;
  const double t = std::min((signal - knee) / (1 - knee), 1.0), t2 = t * t, t3 = t2 * t;
  const double mapped =
      (2 * t3 - 3 * t2 + 1) * knee + (t3 - 2 * t2 + t) * (1 - knee) + (3 * t2 - 2 * t3) * top;
  return pq_to_nits(mapped * peak) / kWhiteNits;
}

// A function of a signal in 0..1, at even steps.
class SignalTable {
 public:
  template <class Function>
  explicit SignalTable(Function function) {
    for (int i = 0; i <= kSteps; ++i) values_[i] = function(double(i) / kSteps);
  }
  static int place(float signal) {
    return int(std::min(1.0f, std::max(0.0f, signal)) * kSteps + 0.5f);
  }
  float operator[](int place) const { return values_[place]; }

 private:
  static constexpr int kSteps = 1 << 14;
  float values_[kSteps + 1];
};

// A function of light, at 512 steps in each octave: the place is the leading bits of the float.
template <class Value>
class LightTable {
 public:
  template <class Function>
  explicit LightTable(Function function) {
    for (int i = 0; i < kOctaves << kBits; ++i) {
      const double fraction = (i % (1 << kBits) + 0.5) / (1 << kBits);
      values_[i] = function(std::ldexp(1 + fraction, (i >> kBits) + kLowest));
    }
  }
  static int place(float light) {
    const float within = std::min(kHighest, std::max(1.0f / (1 << -kLowest), light));
    int32_t bits;
    std::memcpy(&bits, &within, sizeof bits);
    return (bits >> (23 - kBits)) - ((127 + kLowest) << kBits);
  }
  Value operator[](int place) const { return values_[place]; }

 private:
  static constexpr int kBits = 9, kLowest = -24, kOctaves = 32;
  static constexpr float kHighest = (1 << (kLowest + kOctaves)) - 1;
  Value values_[kOctaves << kBits];
};

struct Tables {
  SignalTable pq{[](double signal) { return pq_to_nits(signal) / kWhiteNits; }};
  SignalTable hlg{hlg_to_scene};
  LightTable<float> hlg_gain{
      [](double luminance) { return std::pow(luminance, kHlgGamma - 1) * kPeakNits / kWhiteNits; }};
  LightTable<float> roll_off{[](double light) { return rolled_off(light) / light; }};
  LightTable<Byte> level{
      [](double light) { return 255 * std::pow(std::min(light, 1.0), 1 / kSdrGamma) + 0.5; }};
};

// The two chroma samples around a pixel's centre, and the weight of the second.
struct Between {
  int first, second;
  float weight;
};

Between between(int pixel, float start, float step, int count) {
  const float at = std::clamp((pixel + 0.5f - start) / step - 0.5f, 0.0f, count - 1.0f);
  return {int(at), std::min(int(at) + 1, count - 1), at - int(at)};
}

// Part of a row of pixels. Each stage is a loop of its own, so that the compiler can vectorise the
// arithmetic between the tables.
class Run {
 public:
  explicit Run(int count) : count_(count) {}

  void read(const Source& source, int x, int y, const Between* across) {
    const DeepPlane& luma = source.planes[0];
    const uint16_t* row = luma.samples + y * luma.stride_y + x * luma.stride_x;
    for (int i = 0; i < count_; ++i) values_[0][i] = row[i * luma.stride_x];
    const Between down = between(y, source.chroma[1], source.chroma[3], source.planes[1].height);
    for (int c = 1; c < 3; ++c) read_chroma(source.planes[c], across, down, values_[c]);
  }

  void to_light(const std::array<float, 12> to_signal, const SignalTable& table) {
    const auto& [y, u, v] = values_;
    for (int c = 0; c < 3; ++c) {
      const float* row = &to_signal[4 * c];
      for (int i = 0; i < count_; ++i)
        places_[c][i] = table.place(row[0] * y[i] + row[1] * u[i] + row[2] * v[i] + row[3]);
    }
    for (int c = 0; c < 3; ++c)
      for (int i = 0; i < count_; ++i) values_[c][i] = table[places_[c][i]];
  }

  void change_primaries(const std::array<float, 9> matrix) {
    for (int i = 0; i < count_; ++i) {
      const float r = values_[0][i], g = values_[1][i], b = values_[2][i];
      for (int c = 0; c < 3; ++c)
        values_[c][i] = matrix[3 * c] * r + matrix[3 * c + 1] * g + matrix[3 * c + 2] * b;
    }
  }

  // One gain for all three channels keeps the hue.
  template <float (*measure)(float, float, float)>
  void scale(const LightTable<float>& gain) {
    auto& [r, g, b] = values_;
    float gains[kTileWidth];
    for (int i = 0; i < count_; ++i) places_[0][i] = gain.place(measure(r[i], g[i], b[i]));
    for (int i = 0; i < count_; ++i) gains[i] = gain[places_[0][i]];
    for (int i = 0; i < count_; ++i) r[i] *= gains[i], g[i] *= gains[i], b[i] *= gains[i];
  }

  void write(const LightTable<Byte>& level, Byte* red, Offset plane_bytes) {
    const int count = count_;  // which a byte that is written might otherwise change
    for (int c = 0; c < 3; ++c) {
      for (int i = 0; i < count; ++i) places_[c][i] = level.place(values_[c][i]);
      for (int i = 0; i < count; ++i) red[c * plane_bytes + i] = level[places_[c][i]];
    }
  }

 private:
  void read_chroma(const DeepPlane& plane, const Between* across, Between down, float* out) const {
    const int first = across[0].first, count = across[count_ - 1].second - first + 1;
    const uint16_t* start = plane.samples + first * plane.stride_x;
    const uint16_t *above = start + down.first * plane.stride_y,
                   *below = start + down.second * plane.stride_y;
    float row[kTileWidth + 2];
    for (int i = 0; i < count; ++i)
      row[i] = blend(above[i * plane.stride_x], below[i * plane.stride_x], down.weight);
    for (int i = 0; i < count_; ++i)
      out[i] = blend(row[across[i].first - first], row[across[i].second - first], across[i].weight);
  }

  static float blend(float a, float b, float weight) { return a + (b - a) * weight; }

  const int count_;
  float values_[3][kTileWidth];
  int places_[3][kTileWidth];
};

float luminance(float r, float g, float b) { return 0.2126f * r + 0.7152f * g + 0.0722f * b; }
float brightest(float r, float g, float b) { return std::max(std::max(r, g), b); }

}  // namespace

void tone_map(const Source& source, const Plane& part, Byte* rgb) {
  static const Tables tables;
  const Offset width = source.planes[0].width, height = source.planes[0].height;
  std::vector<Between> across(part.x1);
  for (int x = part.x0; x < part.x1; ++x)
    across[x] = between(x, source.chroma[0], source.chroma[2], source.planes[1].width);

  for (int top = part.y0; top < part.y1; top += kTileHeight)
    for (int x = part.x0; x < part.x1; x += kTileWidth)
      for (int y = top; y < std::min(top + kTileHeight, part.y1); ++y) {
        Run run(std::min(kTileWidth, part.x1 - x));
        run.read(source, x, y, &across[x]);
        run.to_light(source.to_signal, source.is_hlg ? tables.hlg : tables.pq);
        run.change_primaries(source.to_bt709);
        if (source.is_hlg) run.scale<luminance>(tables.hlg_gain);
        run.scale<brightest>(tables.roll_off);
        run.write(tables.level, rgb + y * width + x, width * height);
      }
}

}  // namespace gpuload::hdr
