// kTone on the CPU: measure the whole picture, make a table for each channel, and apply it.
#pragma once

#include "render/words.h"

namespace gpuload {
namespace {

// Equal neighbours are common, and would wait for each other's count, so there are four sets.
template <int kStep>
void count_levels(const Raster& source, int c, unsigned* counts) {
  unsigned sets[4][kLevels] = {};
  for (int y = 0; y < source.height; ++y) {
    const Byte* row = source.at(c, 0, y);
    int x = first_counted(y, kStep);
    for (; x + 7 * kStep < source.width; x += 8 * kStep)
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) ++sets[i % 4][row[x + i * kStep]];
    for (; x < source.width; x += kStep) ++sets[x % 4][row[x]];
  }
  for (int k = 0; k < kLevels; ++k) counts[k] = sets[0][k] + sets[1][k] + sets[2][k] + sets[3][k];
}

Spread spread_of(const Raster& source, int c) {
  const int last = (source.width - 1) / 32 * 32;
  Bytes32 low = ~Bytes32{}, high = {}, inside;
  for (int i = 0; i < 32; ++i) inside[i] = last + i < source.width ? 255 : 0;
  Longs sums = {};
  for (int y = 0; y < source.height; ++y) {
    const Byte* row = source.at(c, 0, y);
    for (int x = 0; x < last; x += 32) {
      const Bytes32 levels = load<Bytes32>(row + x);
      sums += sums_of(levels), low = lesser(low, levels), high = greater(high, levels);
    }
    const Bytes32 levels = load<Bytes32>(row + last) & inside;
    sums += sums_of(levels), low = lesser(low, levels | ~inside), high = greater(high, levels);
  }
  Spread spread = {Offset(sums[0] + sums[1] + sums[2] + sums[3]), 255, 0, 0};
  for (int i = 0; i < 32; ++i)
    spread.low = lesser<int>(spread.low, low[i]), spread.high = greater<int>(spread.high, high[i]);
  return spread;
}

// Most tables are a change of brightness or contrast, then a solarising, then a posterising, or
// some of those. Such a one is several times as quick to work out as to look up.
struct Formula {
  short middle, pull;
  Byte last_kept = 255, mask = 0;

  // Guesses the rest from the table, and says whether it then gives just that.
  bool fit(const Byte* table) {
    Byte blended[kLevels];
    for (int level = 0; level < kLevels; ++level) {
      blended[level] = lesser(greater(blend<int>(level, middle, pull), 0), 255);
      mask |= table[level];
    }
    mask = -(mask & -mask);
    for (int level = kLevels - 1; level && table[level] != (blended[level] & mask); --level)
      last_kept = blended[level] - 1;
    bool same = true;
    for (int level = 0; level < kLevels; ++level)
      same &= table[level] == (finished(blended[level]) & 0xff);
    return same;
  }

  bool changes_nothing() const { return !pull && last_kept == 255 && mask == 255; }

  template <class Levels>
  PIXEL_FN Levels finished(Levels levels) const {
    return (levels > last_kept ? Levels(~levels) : levels) & mask;
  }

  PIXEL_FN Bytes32 operator()(Bytes32 levels) const {
    if (!pull) return finished(levels);
    const Words even = Words(levels) & 0xff, odd = Words(levels) >> 8 & 0xff, to = Words{} + middle;
    return finished(interleaved(blend(even, to, pull), blend(odd, to, pull)));
  }
};

template <class Change>
void change_levels(const Raster& target, int c, const Change change) {
  const int width = target.x1 - target.x0;
  for (int y = target.y0; y < target.y1; ++y) {
    Byte* row = target.at(c, target.x0, y);
    for (int x = 0; x < width; x += 32) store(row + x, change(load<Bytes32>(row + x)));
  }
}

void tone(const Pass& pass, const Raster source, const Raster target) {
  Spread spreads[3] = {};
  unsigned below[3][kLevels];
  for (int c = 0; c < pass.channels && pass.measure != kNothing; ++c) {
    spreads[c] = spread_of(source, c);
    if (pass.measure != kEqualize) continue;
    const int step = counting_step(source);
    (step == 1 ? count_levels<1> : count_levels<kSparseStep>)(source, c, below[c]);
    accumulate(below[c], step, spreads[c]);
  }
  for (int c = 0; c < pass.channels; ++c) {
    const Curve curve(pass, spreads, c, source.width * source.height);
    Byte table[kLevels];
    for (int level = 0; level < kLevels; ++level) table[level] = curve(level, below[c]);
    const bool pulls = pass.measure == kContrast || pass.measure == kNothing;
    Formula formula = {curve.middle, pulls ? pull_of(pass) : short(0)};
    if (!formula.fit(table))
      change_levels(target, c, Lookup{table});
    else if (!formula.changes_nothing())
      change_levels(target, c, formula);
  }
}

}  // namespace
}  // namespace gpuload
