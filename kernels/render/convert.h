// 4:2:0 to RGB at the picture's own size, in 16-bit numbers. Most lists with passes start so, and
// this is several times as fast as the fused pass, from which it differs by a level in few pixels.
#pragma once

#include <cmath>
#include <vector>

#include "render/words.h"

namespace gpuload {
namespace {

constexpr int kFraction = 5;  // bits of a level, in the sums

// It asks nothing of the stored windows, so a cached picture goes the same way as a decoded one.
bool only_converts(const View& view, const Picture& picture) {
  const auto is_sited = [](const Plane& plane, float left, float step) {
    return plane.left == left && plane.top == 0 && plane.step_x == step && plane.step_y == step;
  };
  const float *m = picture.to_rgb, left = picture.planes[1].left;
  bool plain = picture.plane_count == 3 && view.channels == 3 && !view.step_count && !view.cubic &&
               picture.width == view.frame_width && picture.height == view.frame_height &&
               view.width == view.out_width && view.height == view.out_height &&
               view.left == std::floor(view.left) && view.top == std::floor(view.top) &&
               view.left >= 0 && view.left + view.width <= picture.width && view.top >= 0 &&
               view.top + view.height <= picture.height && (left == 0 || left == -0.5f) &&
               is_sited(picture.planes[0], 0, 1) && is_sited(picture.planes[1], left, 2) &&
               is_sited(picture.planes[2], left, 2) && m[1] == 0 && m[10] == 0 && m[0] == m[4] &&
               m[0] == m[8] && m[0] > 0 && m[0] < 1.5f;
  for (int c = 0; c < 3; ++c, m += 4)  // the last two keep every sum within 16 bits
    plain = plain && view.scale[c] == 1 && view.bias[c] == 0 &&
            std::abs(m[1]) + std::abs(m[2]) < 3 && std::abs(m[3] + 128 * (m[1] + m[2])) < 128;
  return plain;
}

// Chroma for picture row y, four times over and less the neutral level, from sample `first` - 1 on.
void blend_chroma_rows(const Plane& plane, const Byte* samples, int y, int first, int count,
                       int16_t* line) {
  const auto row = [&](int number) {
    return samples + plane.offset +
           Offset(stored(number, plane.y1, kRepeat, plane.y0, plane.y1) - plane.y0) * plane.stride;
  };
  const Byte *near = row(y / 2), *far = row(y / 2 + (y % 2 ? 1 : -1));
  const int from = greater(first - 1, plane.x0), to = lesser(first + count + 1, plane.x1);
  for (int x = from; x < to; x += kWords)
    store(line + x - (first - 1),
          widened(near + x - plane.x0) * 3 + widened(far + x - plane.x0) - 4 * 128);
  if (from == first) line[0] = line[1];
  if (to == first + count) line[count + 1] = line[count];
}

// Pairs of pixels share a chroma sample, so a box that starts at an odd column is made from one
// byte before each row, which is spare.
template <bool kCentred>
void convert_rows(const View& view, const Picture& picture, const Byte* samples, Byte* out) {
  const int left = int(view.left) & ~1, top = int(view.top), odd = int(view.left) - left;
  const int pairs = (odd + view.out_width + 1) / 2, line_size = pairs + 3 * kWords;
  static thread_local std::vector<int16_t> lines;
  lines.resize(2 * line_size);
  int16_t *const blue = lines.data(), *const red = blue + line_size;

  const float* m = picture.to_rgb;
  const auto fixed = [](float value, int bits) { return short(std::lrint(value * (1 << bits))); };
  const short luma_gain = fixed(m[0], 13), red_red = fixed(m[2], 12), blue_blue = fixed(m[9], 12),
              green_blue = fixed(m[5], 12), green_red = fixed(m[6], 12);
  short shifts[3];
  for (int c = 0; c < 3; ++c, m += 4)
    shifts[c] = fixed(m[3] + 128 * (m[1] + m[2]) + 0.5f, kFraction);

  const Plane& plane = picture.planes[0];
  const Offset stride_c = view.stride_c;
  for (int y = top; y < top + view.out_height; ++y, out += view.stride_y) {
    blend_chroma_rows(picture.planes[1], samples, y, left / 2, pairs, blue);
    blend_chroma_rows(picture.planes[2], samples, y, left / 2, pairs, red);
    const Byte* luma =
        samples + plane.offset + Offset(y - plane.y0) * plane.stride + (left - plane.x0);
    for (int x = 0; x < pairs; x += kWords) {
      const Words both = load<Words>(luma + 2 * x);
      Words rgb[2][3];
      for (int side = 0; side < 2; ++side) {
        const auto chroma = [&](const int16_t* line) {  // in 8 bits of a level
          const Words own = load<Words>(line + x + 1), next = load<Words>(line + x + 2 * side);
          return kCentred ? own * 48 + next * 16 : side ? (own + next) * 32 : own * 64;
        };
        const Words u = chroma(blue), v = chroma(red);
        const Words grey = rounded_product((side ? both >> 1 : both << 7) & 0x7f80, luma_gain);
        rgb[side][0] = grey + rounded_product(v, red_red);
        rgb[side][1] = grey + rounded_product(u, green_blue) + rounded_product(v, green_red);
        rgb[side][2] = grey + rounded_product(u, blue_blue);
      }
      for (int c = 0; c < 3; ++c)
        store_levels(out + c * stride_c + 2 * x - odd, (rgb[0][c] + shifts[c]) >> kFraction,
                     (rgb[1][c] + shifts[c]) >> kFraction);
    }
  }
}

// Whether the planes' windows hold the box, as they do in any plan but a damaged one.
bool holds_box(const View& view, const Picture& picture) {
  const int left = int(view.left) & ~1, right = int(view.left) + view.out_width;
  const Plane& luma = picture.planes[0];
  bool holds = luma.y0 <= view.top && luma.y1 >= view.top + view.out_height;
  for (int p = 0; p < 3; ++p)
    holds = holds && picture.planes[p].x0 <= left >> !!p && picture.planes[p].x1 > (right - 1) >> !!p;
  return holds;
}

}  // namespace
}  // namespace gpuload
