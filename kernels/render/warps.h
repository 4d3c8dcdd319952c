// kWarp on the CPU, with the bytes that `warp_pixel` gives.
#pragma once

#include <algorithm>
#include <cmath>

#include "render/repaint.h"
#include "render/words.h"

namespace gpuload {
namespace {

constexpr int kFilled = -(1 << 30);  // far from every place in a plane

PIXEL_FN Floats columns_from(int x) { return Floats{0, 1, 2, 3, 4, 5, 6, 7} + float(x); }

PIXEL_FN Ints floor_of(Floats values) {
  const Ints whole = __builtin_convertvector(values, Ints);
  return whole + (values < __builtin_convertvector(whole, Floats));
}

// Where in a plane the eight pixels from (x, y) on come from.
PIXEL_FN Ints nearest_places(const Pass& pass, const Raster& source, int x, int y) {
  Ints u = floor_of(warped(pass.matrix, columns_from(x), y));
  Ints v = floor_of(warped(pass.matrix + 3, columns_from(x), y));
  const Ints outside = (u < 0) | (u >= source.width) | (v < 0) | (v >= source.height);
  if (pass.edge >= kReflect)
    for (int i = 0; i < 8; ++i)
      u[i] = folded(u[i], source.width, pass.edge), v[i] = folded(v[i], source.height, pass.edge);
  u = lesser(greater(u - source.x0, Ints{}), Ints{} + (source.x1 - source.x0 - 1));
  v = lesser(greater(v - source.y0, Ints{}), Ints{} + (source.y1 - source.y0 - 1));
  const Ints places = v * source.stride + u;
  return pass.edge < kRepeat ? outside ? kFilled : places : places;
}

// The pixels whose places lie in the 16 bytes from `from` on. Gives a bit for each.
PIXEL_FN unsigned make_piece(Shuffles::Piece& piece, const Ints (&places)[2], int from, int to) {
  const auto order_of = [&](Ints place) { return (place - from) | ((place - from) >> 4 != 0); };
  const Chunk order = narrowed(order_of(places[0]), order_of(places[1]));
  store(piece.order, order);
  piece.from = from, piece.to = to;
  return negatives(~order);
}

void plan_shuffles(const Pass& pass, const Raster& source, const Raster& target, Shuffles& plan) {
  // A row that is read from right to left has its first pixel at the end of the 16 bytes.
  const int back = pass.matrix[0] < 0 ? kChunk - 1 : 0;
  plan.piece_count = plan.fill_count = 0;
  for (int y = target.y0; y < target.y1; ++y) {
    if (const size_t most = plan.piece_count + target.stride; plan.pieces.size() < most)
      plan.pieces.resize(2 * most);
    if (const size_t most = plan.fill_count + target.stride; plan.fills.size() < most)
      plan.fills.resize(2 * most);
    Shuffles::Piece *piece = &plan.pieces[plan.piece_count], *fill = &plan.fills[plan.fill_count];
    for (int x = target.x0; x < target.x1; x += kChunk) {
      const Ints places[] = {nearest_places(pass, source, x, y),
                             nearest_places(pass, source, x + 8, y)};
      const int to = target.index(x, y);
      const unsigned filled = make_piece(*fill, places, kFilled, to);
      fill += filled != 0;
      for (unsigned left = ~filled & 0xffff; left;) {
        const int pixel = __builtin_ctz(left);
        left &= ~make_piece(*piece++, places, places[pixel / 8][pixel % 8] - back, to);
      }
    }
    plan.piece_count = piece - plan.pieces.data(), plan.fill_count = fill - plan.fills.data();
  }
}

// A chunk is stored after each of its pieces, so the loop has no branch to mispredict.
template <int kChannels>
void run_shuffles(const Pass& pass, const Raster source, const Raster target, const Shuffles& plan) {
  Chunk chunks[kChannels] = {};
  for (auto *piece = plan.pieces.data(), *end = piece + plan.piece_count; piece < end; ++piece) {
    const Chunk order = load<Chunk>(piece->order);
    const Byte* from = source.corner + piece->from;
    Byte* to = target.corner + piece->to;
    for (int c = 0; c < kChannels; ++c) {
      chunks[c] = merged(chunks[c], load<Chunk>(from + c * source.plane_bytes), order);
      store(to + c * target.plane_bytes, chunks[c]);
    }
  }
  for (int c = 0; c < kChannels; ++c) chunks[c] = Chunk{} + int8_t(pass.fill[c]);
  for (auto *fill = plan.fills.data(), *end = fill + plan.fill_count; fill < end; ++fill) {
    const Chunk order = load<Chunk>(fill->order);
    Byte* to = target.corner + fill->to;
    for (int c = 0; c < kChannels; ++c, to += target.plane_bytes)
      store(to, order < 0 ? load<Chunk>(to) : chunks[c]);
  }
}

void slide_rows(const Pass& pass, const Raster source, const Raster target) {
  for (int c = 0; c < pass.channels; ++c)
    for (int y = target.y0; y < target.y1; ++y) {
      const int slide = slide_of(pass, y), row = floor_of(warped(pass.matrix + 3, 0.0f, y));
      const bool shown = row >= source.y0 && row < source.y1;
      const int first = std::clamp(source.x0 - slide, target.x0, target.x1);
      const int end = shown ? std::clamp(source.x1 - slide, first, target.x1) : first;
      // Each run may spill over into the next, and the last into the next row.
      const Bytes32 fill = Bytes32{} + Byte(pass.fill[c]);
      Byte* const to = target.at(c, target.x0, y) - target.x0;
      for (int x = target.x0; x < first; x += 32) store(to + x, fill);
      for (int x = first; x < end; x += 32) store(to + x, load<Bytes32>(source.at(c, x + slide, row)));
      for (int x = end; x < target.x1; x += 32) store(to + x, fill);
    }
}

void warp_nearest(const Pass& pass, const Raster& source, const Raster& target, Shuffles& plan) {
  if (slides_rows(pass)) return slide_rows(pass, source, target);
  int32_t key[19] = {source.stride, source.x0,     source.y0, source.x1,     source.y1,
                     source.width,  source.height, pass.edge, target.stride, target.x0,
                     target.y0,     target.x1,     target.y1};
  std::memcpy(key + 13, pass.matrix, sizeof pass.matrix);
  if (!std::equal(key, std::end(key), plan.key.begin(), plan.key.end())) {
    plan.key.clear();  // so that a half-made plan is never reused, should an allocation throw
    plan_shuffles(pass, source, target, plan);
    plan.key.assign(key, std::end(key));
  }
  (pass.channels == 3 ? run_shuffles<3> : run_shuffles<1>)(pass, source, target, plan);
}

// Along an axis on which a warp reads only pixels' centres, one tap has all the weight.
bool reads_centres(const float* row) {
  return row[0] == std::floor(row[0]) && row[1] == std::floor(row[1]) &&
         int(row[0] + row[1]) % 2 && row[2] == std::floor(row[2]);
}

// Eight pixels whose taps all lie in the window, from `corner` on.
template <int kAcross, int kDown>
PIXEL_FN void warp_inside(const Pass& pass, const Raster& source, const Byte* corner, Ints places,
                          Floats past_x, Floats past_y, Byte* to, Offset plane_bytes) {
  Floats across[kAcross], down[kDown];
  warp_weights<kAcross>(pass, past_x, across);
  warp_weights<kDown>(pass, past_y, down);
  const bool in_a_run = all(places - places[0] == Ints{0, 1, 2, 3, 4, 5, 6, 7});
  for (int c = 0; c < pass.channels; ++c, corner += source.plane_bytes, to += plane_bytes) {
    Floats levels;
    if (in_a_run) {
      levels = weigh<kAcross, kDown>(across, down, [&](int i, int j) {
        return load_levels<false>(corner + places[0] + j * source.stride + i);
      });
    } else {
      Ints rows[kDown];
      for (int j = 0; j < kDown; ++j) rows[j] = gathered(corner + j * source.stride, places);
      levels = weigh<kAcross, kDown>(across, down, [&](int i, int j) {
        return __builtin_convertvector(rows[j] >> 8 * i & 0xff, Floats);
      });
    }
    store_group<kUint8>(to, levels, false);
  }
}

// Eight pixels at once where all are fill, or all their taps lie in the window.
template <int kTaps, int kAcross, int kDown>
void warp_rows(const Pass& pass, const Raster source, const Raster target) {
  const int last_column = source.x1 - source.x0 - kAcross, last_row = source.y1 - source.y0 - kDown;
  for (int y = target.y0; y < target.y1; ++y)
    for (int x = target.x0; x < target.x1; x += 8) {
      const Floats u = warped(pass.matrix, columns_from(x), y) - 0.5f;
      const Floats v = warped(pass.matrix + 3, columns_from(x), y) - 0.5f;
      const Ints left = floor_of(u), top = floor_of(v);
      const Ints column = left - ((kAcross - 1) / 2 + source.x0);
      const Ints row = top - ((kDown - 1) / 2 + source.y0);
      if (all((column >= 0) & (column <= last_column) & (row >= 0) & (row <= last_row))) {
        warp_inside<kAcross, kDown>(pass, source, source.corner, row * source.stride + column,
                                    u - __builtin_convertvector(left, Floats),
                                    v - __builtin_convertvector(top, Floats), target.at(0, x, y),
                                    target.plane_bytes);
      } else if (pass.edge < kRepeat &&
                 all((left < -1) | (left >= source.width) | (top < -1) | (top >= source.height))) {
        for (int c = 0; c < pass.channels; ++c) std::memset(target.at(c, x, y), pass.fill[c], 8);
      } else {
        for (int i = x; i < lesser(x + 8, target.x1); ++i)
          warp_with<kTaps>(pass, source, i, y, target);
      }
    }
}

template <int kTaps>
void warp_filtered(const Pass& pass, const Raster& source, const Raster& target) {
  (reads_centres(pass.matrix + 3) ? warp_rows<kTaps, kTaps, 1>
   : reads_centres(pass.matrix)   ? warp_rows<kTaps, 1, kTaps>
                                  : warp_rows<kTaps, kTaps, kTaps>)(pass, source, target);
}

}  // namespace
}  // namespace gpuload
