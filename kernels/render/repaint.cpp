// The passes over one picture. Compiled twice: ISA names the namespace of each build.
#include "render/repaint.h"

#include "render/convert.h"
#include "render/warps.h"
#include "render/words.h"

namespace gpuload::ISA {
namespace {

// Equal neighbours are common, and would wait for each other's count, so there are four sets.
void count_levels(const Raster& source, int c, unsigned* counts) {
  unsigned sets[4][kLevels] = {};
  for (int y = 0; y < source.height; ++y) {
    const Byte *level = source.at(c, 0, y), *end = level + source.width;
    for (; level + 8 <= end; level += 8)
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) ++sets[i % 4][level[i]];
    for (; level < end; ++level) ++sets[0][*level];
  }
  for (int k = 0; k < kLevels; ++k) counts[k] = sets[0][k] + sets[1][k] + sets[2][k] + sets[3][k];
}

// All of a Spread but `at_high`, with no histogram.
Spread spread_of(const Raster& source, int c) {
  const int vectors = source.width / 32;
  Bytes32 low = ~Bytes32{}, high = {};
  Spread spread = {0, 255, 0, 0};
  for (int y = 0; y < source.height; ++y) {
    const Byte* row = source.at(c, 0, y);
    spread.sum += sum_of(row, vectors);
    for (int k = 0; k < vectors; ++k) {
      const Bytes32 levels = load<Bytes32>(row + 32 * k);
      low = lesser(low, levels), high = greater(high, levels);
    }
    for (int x = 32 * vectors; x < source.width; ++x) {
      spread.sum += row[x];
      spread.low = lesser<int>(spread.low, row[x]), spread.high = greater<int>(spread.high, row[x]);
    }
  }
  for (int i = 0; i < 32; ++i)
    spread.low = lesser<int>(spread.low, low[i]), spread.high = greater<int>(spread.high, high[i]);
  return spread;
}

void tone(const Pass& pass, const Raster source, const Raster target) {
  Spread spreads[3] = {};
  unsigned below[3][kLevels];
  for (int c = 0; c < pass.channels && pass.measure != kNothing; ++c) {
    if (pass.measure == kEqualize) count_levels(source, c, below[c]);
    spreads[c] = pass.measure == kEqualize ? accumulate(below[c]) : spread_of(source, c);
  }
  for (int c = 0; c < pass.channels; ++c) {
    Byte table[kLevels];
    for (int level = 0; level < kLevels; ++level)
      table[level] = toned(pass, spreads, c, below[c], source.width * source.height, level);
    const Lookup lookup{table};
    for (int y = target.y0; y < target.y1; ++y) {
      const Byte* from = source.at(c, target.x0, y);
      Byte* to = target.at(c, target.x0, y);
      for (int x = 0; x < target.x1 - target.x0; x += 32)
        store(to + x, lookup(load<Bytes32>(from + x)));
    }
  }
}

void saturate(const Pass& pass, const Raster source, const Raster target) {
  const short pull = pull_of(pass);
  for (int y = target.y0; y < target.y1; ++y)
    for (int x = target.x0; x < target.x1; x += kWords) {
      Words levels[3];
      for (int c = 0; c < 3; ++c) levels[c] = widened(source.at(c, x, y));
      const Words grey = grey_level(levels[0], levels[1], levels[2]);
      for (int c = 0; c < 3; ++c) store_levels(target.at(c, x, y), blend(levels[c], grey, pull));
    }
}

// The picture's outermost pixels stay as they are.
void sharpen_row(const Pass& pass, const Raster source, const Raster target, int c, int y) {
  const Byte* from = source.at(c, target.x0, y);
  Byte* to = target.at(c, target.x0, y);
  const int width = target.x1 - target.x0;
  if (y == 0 || y == source.height - 1) return void(std::memcpy(to, from, width));
  const short pull = pull_of(pass);
  for (int x = 0; x < width; x += kWords) {
    const auto sample = [&](int right, int down) {
      return widened(from + down * source.stride + x + right);
    };
    store_levels(to + x, sharpen<Words>(sample, pull));
  }
  if (target.x0 == 0) to[0] = from[0];
  if (target.x1 == source.width) to[width - 1] = from[width - 1];
}

void blur_row(const Pass& pass, const Raster source, const Raster target, int c, int y) {
  const int width = target.x1 - target.x0, reach = pass.taps - 1;
  const Byte* rows[2 * kMaxWeights];  // what lies each distance away from the row's first pixel
  if (pass.kind == kBlurAcross) {
    static thread_local std::vector<Byte> line;
    line.resize(width + 2 * reach + kWords);
    const int first = target.x0 - reach, end = target.x1 + reach;
    const int from = greater(first, 0), to = lesser(end, source.width);
    std::memcpy(&line[from - first], source.at(c, from, y), to - from);
    for (int x = first == from ? to : first; x < end; x = x + 1 == from ? to : x + 1)
      line[x - first] = *source.at(c, folded(x, source.width, kReflect), y);
    for (int k = 0; k <= 2 * reach; ++k) rows[k] = &line[k];
  } else {
    for (int k = 0; k <= 2 * reach; ++k)
      rows[k] = source.at(c, target.x0, folded(y + k - reach, source.height, kReflect));
  }
  Byte* to = target.at(c, target.x0, y);
  for (int x = 0; x < width; x += kWords)
    store_levels(to + x, blur<Words>(pass, [&](int k) { return widened(rows[reach + k] + x); }));
}

}  // namespace

bool convert_picture(const View& view, const Picture& picture, const Byte* samples, Byte* out) {
  if (!only_converts(view, picture) || !holds_box(view, picture)) return false;
  (picture.planes[1].left ? convert_rows<false> : convert_rows<true>)(view, picture, samples, out);
  return true;
}

void repaint(const Pass& pass, const Picture& picture, Byte* scratch, Shuffles& shuffles) {
  const Raster source(picture, scratch), target(pass.made, scratch);
  if (pass.kind == kTone) return tone(pass, source, target);
  if (pass.kind == kSaturate) return saturate(pass, source, target);
  if (pass.kind == kWarp && pass.taps == 1) return warp_nearest(pass, source, target, shuffles);
  if (pass.kind == kWarp)
    return (pass.taps == 2 ? warp_filtered<2> : warp_filtered<4>)(pass, source, target);
  for (int c = 0; c < pass.channels; ++c)
    for (int y = target.y0; y < target.y1; ++y)
      (pass.kind == kSharpen ? sharpen_row : blur_row)(pass, source, target, c, y);
}

}  // namespace gpuload::ISA
