// The fused pass with AVX-512: two groups to a vector, and the bits of fused.cpp. It takes the
// pictures that most training makes, and hands the rest to the AVX2 build.
#include "render/fused.h"
#include "render/simd.h"

namespace gpuload {
namespace {

using Wide = float __attribute__((vector_size(kWideSize * sizeof(float))));

template <>
PIXEL_FN Wide lesser(Wide a, Wide b) {
  return _mm512_min_ps(a, b);
}

template <>
PIXEL_FN Wide greater(Wide a, Wide b) {
  return _mm512_max_ps(a, b);
}

// A byte permutation fetches a pair of taps for every output, from kLoads vectors of samples.
template <int kLoads, int kPairs>
PIXEL_FN void resample_permuted(const ColumnTaps& taps, const Byte* samples, Wide* out) {
  constexpr __mmask64 kLowBytes = 0x5555555555555555;
  const int pairs = kPairs ? kPairs : taps.pairs, vectors = taps.groups / 2;
  const WideLanes* lanes = taps.wide.lanes.data();
  const int32_t* bases = taps.wide.bases.data();
  for (int k = 0; k < vectors; ++k) {
    const Byte* from = samples + bases[k];
    const __m512i order = _mm512_load_si512(lanes++);
    __m512i sum = _mm512_setzero_si512();
    for (int pair = 0; pair < pairs; ++pair, from += 2) {
      const __m512i near = _mm512_loadu_si512(from);
      const __m512i picked = kLoads == 1
                                 ? _mm512_maskz_permutexvar_epi8(kLowBytes, order, near)
                                 : _mm512_maskz_permutex2var_epi8(kLowBytes, near, order,
                                                                  _mm512_loadu_si512(from + 64));
      sum = _mm512_add_epi32(sum, _mm512_madd_epi16(picked, _mm512_load_si512(lanes++)));
    }
    out[k] = _mm512_cvtepi32_ps(sum);
  }
}

PIXEL_FN void resample_row(const ColumnTaps& taps, const Byte* samples, Wide* out) {
  if (taps.wide.loads == 2) return resample_permuted<2, 0>(taps, samples, out);
  if (taps.pairs == 1) return resample_permuted<1, 1>(taps, samples, out);
  if (taps.pairs == 2) return resample_permuted<1, 2>(taps, samples, out);
  resample_permuted<1, 0>(taps, samples, out);
}

}  // namespace
}  // namespace gpuload

// These use what is declared above.
#include "render/paint.h"
#include "render/sinks.h"

namespace gpuload::avx512 {
namespace {

// A store is a whole cache line, so the channels can take turns, and no row has to wait.
template <int kChannels>
class LineWriter {
 public:
  static bool suits(const Work& work) {
    const View& view = work.view;
    return view.dtype == kFloat32 && view.stride_x == 1 && view.stride_y % kWideSize == 0 &&
           (kChannels == 1 || view.stride_c % kWideSize == 0) &&
           reinterpret_cast<uintptr_t>(work.out) % sizeof(Wide) == 0;
  }

  explicit LineWriter(const Work& work)
      : row_(reinterpret_cast<float*>(work.out)),
        stride_y_(work.view.stride_y),
        stride_c_(work.view.stride_c) {
    for (int c = 0; c < kChannels; ++c) {
      scale_[c] = work.view.scale[c];
      bias_[c] = work.view.bias[c];
    }
  }

  PIXEL_FN void operator()(Rgb<Wide> colour, int group) const {
    const Wide values[] = {colour.r, colour.g, colour.b};
    for (int c = 0; c < kChannels; ++c)
      _mm512_stream_ps(row_ + c * stride_c_ + group * kWideSize, values[c] * scale_[c] + bias_[c]);
  }

  PIXEL_FN void end_row(int) {
    row_ += stride_y_;
    for (int c = 0; c < kChannels; ++c) look_up_ahead(row_ + c * stride_c_);
  }

 private:
  float* row_;
  Offset stride_y_, stride_c_;
  float scale_[kChannels], bias_[kChannels];
};

template <int kChannels>
void paint_channels(const Work& work) {
  if (LineWriter<kChannels>::suits(work))
    paint_any<Wide>(work, LineWriter<kChannels>(work));
  else
    paint_any<Wide>(work, Writer<kChannels, Wide>(work));
}

bool takes(const Work& work) {
  if (work.view.step_count || work.view.out_width % kWideSize || is_plain_crop(work)) return false;
  for (int p = 0; p < work.picture.plane_count; ++p)
    if (!work.resamplers[p].widen()) return false;
  return true;
}

}  // namespace

void render_picture(const Work& work) {
  if (!takes(work)) return avx2::render_picture(work);
  work.view.channels == 3 ? paint_channels<3>(work) : paint_channels<1>(work);
  if (work.is_last) finish_stores();
}

}  // namespace gpuload::avx512
