// kWarp on the CPU, with the bytes that `warp_pixel` gives.
#pragma once

#include <algorithm>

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
  const Ints outside = u < 0 | u >= source.width | v < 0 | v >= source.height;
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

void warp_nearest(const Pass& pass, const Raster& source, const Raster& target, Shuffles& plan) {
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

// Eight pixels at once where all are fill, or all their taps lie in the window.
template <int kTaps>
void warp_filtered(const Pass& pass, const Raster source, const Raster target) {
  constexpr int kBefore = (kTaps - 1) / 2;
  for (int y = target.y0; y < target.y1; ++y)
    for (int x = target.x0; x < target.x1; x += 8) {
      const Floats u = warped(pass.matrix, columns_from(x), y) - 0.5f;
      const Floats v = warped(pass.matrix + 3, columns_from(x), y) - 0.5f;
      const Ints left = floor_of(u), top = floor_of(v);
      const Ints column = left - (kBefore + source.x0), row = top - (kBefore + source.y0);
      if (all(column >= 0 & column <= source.x1 - source.x0 - kTaps & row >= 0 &
              row <= source.y1 - source.y0 - kTaps)) {
        Floats across[kTaps], down[kTaps];
        warp_weights<kTaps>(pass, u - __builtin_convertvector(left, Floats), across);
        warp_weights<kTaps>(pass, v - __builtin_convertvector(top, Floats), down);
        const Ints places = row * source.stride + column;
        for (int c = 0; c < pass.channels; ++c) {
          Ints rows[kTaps];
          for (int j = 0; j < kTaps; ++j)
            rows[j] = gathered(source.at(c, source.x0, source.y0 + j), places);
          const Floats levels = weigh<kTaps>(across, down, [&](int i, int j) {
            return __builtin_convertvector(rows[j] >> 8 * i & 0xff, Floats);
          });
          store_group<kUint8>(target.at(c, x, y), levels, false);
        }
      } else if (pass.edge < kRepeat &&
                 all(left < -1 | left >= source.width | top < -1 | top >= source.height)) {
        for (int c = 0; c < pass.channels; ++c) std::memset(target.at(c, x, y), pass.fill[c], 8);
      } else {
        for (int i = x; i < lesser(x + 8, target.x1); ++i)
          warp_with<kTaps>(pass, source, i, y, target);
      }
    }
}

}  // namespace
}  // namespace gpuload
