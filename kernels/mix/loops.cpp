// A few kilobytes at a time go round the ring, so the old values that are carried from one row to
// the next stay in the first cache. The compiler vectorises the blend, but for float16.
#include "mix/loops.h"

#include <algorithm>
#include <cstring>

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace gpuload {
namespace {

using namespace mixing;

constexpr Offset kCarriedBytes = 16 << 10;

// Mixes `carried` into `row`, and leaves the row's old values in its place.
template <class Type, class Stored>
void pass_on(Stored* __restrict__ row, Stored* __restrict__ carried, Offset count, float weight) {
  Offset i = 0;
  if (weight == 0) {
    for (; i < count; ++i) std::swap(row[i], carried[i]);
    return;
  }
#ifdef __F16C__
  for (; std::is_same_v<Type, Float16> && i + 8 <= count; i += 8) {
    auto* ours = reinterpret_cast<__m128i*>(row + i);
    auto* theirs = reinterpret_cast<__m128i*>(carried + i);
    const __m128i own = _mm_loadu_si128(ours);
    const __m256 mixed =
        _mm256_cvtph_ps(own) * weight + _mm256_cvtph_ps(_mm_loadu_si128(theirs)) * (1 - weight);
    _mm_storeu_si128(ours, _mm256_cvtps_ph(mixed, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128(theirs, own);
  }
#endif
  for (; i < count; ++i) {
    const Stored own = row[i];
    row[i] = blend<Type>(own, carried[i], weight);
    carried[i] = own;
  }
}

template <class Type>
void mix_as(const MixPiece& piece) {
  using Stored = typename Type::Stored;
  constexpr Offset kMost = kCarriedBytes / sizeof(Stored);
  const Region& region = piece.region;
  alignas(64) Stored carried[kMost];
  Offset starts[256], counts[256];
  for (Offset at = piece.from; at < piece.to;) {
    // Short runs, as those of a box, go round together: a row is then read in its own order.
    int parts = 0;
    for (Offset room = kMost; room && parts < 256 && at < piece.to; ++parts) {
      const Offset within = at % region.run;
      starts[parts] = region.start_of(at / region.run) + within;
      counts[parts] = std::min({region.run - within, piece.to - at, room});
      at += counts[parts], room -= counts[parts];
    }
    for (int i = -1; i < piece.rows; ++i) {
      Stored* row = reinterpret_cast<Stored*>(piece.first) +
                    piece.ring[i < 0 ? piece.rows - 1 : i] * region.row_stride;
      Stored* held = carried;
      for (int part = 0; part < parts; held += counts[part++]) {
        if (i < 0)
          memcpy(held, row + starts[part], counts[part] * sizeof(Stored));
        else
          pass_on<Type>(row + starts[part], held, counts[part], region.weight);
      }
    }
  }
}

}  // namespace

void ISA::mix_piece(const MixPiece& piece) {
  if (piece.dtype == kFloat32) mix_as<Float32>(piece);
  if (piece.dtype == kFloat16) mix_as<Float16>(piece);
  if (piece.dtype == kBfloat16) mix_as<Bfloat16>(piece);
  if (piece.dtype == kUint8) mix_as<Uint8>(piece);
}

}  // namespace gpuload
