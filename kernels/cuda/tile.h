// A tile: the part of an output picture that one block makes, and the block's shared memory.
#pragma once

#include "filters.h"
#include "runs.h"

namespace gpuload {
namespace {

// gpuload/_plan/tiles.py chooses among these shapes, and sizes the grid with the same
// numbers. kBlocks is how many should be resident on a multiprocessor, which caps the registers.
struct Wide {
  static constexpr int kId = 0, kThreads = 224, kBlocks = 4;
  static constexpr int kColumns = 224, kRows = 56, kLines = 38;
  static constexpr bool kCubic = false;
};

struct Narrow {
  static constexpr int kId = 1, kThreads = 128, kBlocks = 6;
  static constexpr int kColumns = 32, kRows = 112, kLines = 160;
  static constexpr bool kCubic = false;
};

// A kernel of its own, so that the others spend no register on its weights.
struct Cubic : Narrow {
  static constexpr int kId = 2;
  static constexpr bool kCubic = true;
};

template <class Shape>
struct Tile : Shape {
  using Shape::kColumns, Shape::kCubic, Shape::kLines, Shape::kRows, Shape::kThreads;
  static_assert(kThreads % kColumns == 0 && kColumns % kRunPixels == 0);
  static constexpr int kRunsInRow = kColumns / kRunPixels;
  static constexpr int kLinesAtOnce = kThreads / kColumns, kRowsAtOnce = kThreads / kRunsInRow;

  // A line is a source row, filtered across. Each plane's lines follow those of the one before.
  alignas(16) float lines[kLines * kColumns];
  // All the rest is by plane.
  Taps columns[3][kColumns], rows[3][kRows];
  Filter across[3], down[3];
  const Byte* samples[3];
  int strides[3];

  // Thread p describes plane p. `base` is what the first plane's offset counts from, and the
  // others count from `apart` bytes further on.
  PIXEL_FN void describe_planes(const View& view, const Picture& picture, const Byte* base,
                                Offset apart) {
    const int p = threadIdx.x;
    if (p >= picture.plane_count) return;
    const Plane& plane = picture.planes[p];
    across[p] = make_filter<kCubic>(x_axis(view, picture, plane));
    down[p] = make_filter<kCubic>(y_axis(view, picture, plane));
    samples[p] = base + plane.offset + (p ? apart : 0);
    strides[p] = plane.stride;
  }

  // The threads share out the taps of the tile whose corner is output pixel (left, top).
  PIXEL_FN void table_taps(const View& view, int planes, int left, int top) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < unsigned(planes * kColumns); i += kThreads) {
      const int p = i / kColumns, x = i % kColumns;
      columns[p][x] = make_taps<kCubic>(across[p], unflipped_column(view, left + x), kGainAcross);
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < unsigned(planes * kRows); i += kThreads)
      rows[i / kRows][i % kRows] =
          make_taps<kCubic>(down[i / kRows], top + i % kRows, kGainDown);
  }

  // Columns past the picture's edge repeat the last, so that their taps can be read.
  static PIXEL_FN int unflipped_column(const View& view, int x) {
    x = min(x, view.out_width - 1);
    return view.flip ? view.out_width - 1 - x : x;
  }

  // How many lines of plane p the tile's rows [top, bottom) read.
  PIXEL_FN int line_count(int p, int top, int bottom) const {
    return rows[p][bottom - 1].first + down[p].taps - rows[p][top].first;
  }

  // How many rows' lines fit at once: a band. 0 where the picture shrinks so far that none do.
  PIXEL_FN int band_height(int planes) const {
    float spare_lines = kLines, lines_a_row = 1e-3f;
#pragma unroll 1
    for (int p = 0; p < planes; ++p) {
      spare_lines -= down[p].taps + 2;  // the first row's, and two for rounding
      lines_a_row += down[p].axis.scale;
    }
    if (spare_lines < 0) return 0;
    const int height = int(fminf(__fdividef(spare_lines, lines_a_row), kRows)) + 1;
    if (height >= kRows) return kRows;
    return height > kRowsAtOnce ? height / kRowsAtOnce * kRowsAtOnce : height;
  }
};

}  // namespace
}  // namespace gpuload
