// Compiled twice, as fused.cpp is: ISA names the namespace of each build.
#include "flac_loops.h"

namespace gpuload::flac::ISA {
namespace {

using Ints = int32_t __attribute__((vector_size(kFrames * sizeof(int32_t)), aligned(4)));
using Words = uint32_t __attribute__((vector_size(kFrames * sizeof(int32_t))));

constexpr int kMostRiceBits = 24;  // with these, a residual is far from overflow
constexpr int kConstant = 0, kVerbatim = 1, kFirstFixed = 8, kFirstLinear = 32;
constexpr int kMostFixedOrder = 4;
constexpr int32_t kFixed[kMostFixedOrder + 1][kMostFixedOrder] = {
    {}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};

struct Bits {
  const Byte* data;
  size_t at, end;  // in bits

  bool overran() const { return at > end; }

  uint64_t peek() const { return peek_bits(data + at / 8, at % 8); }

  uint32_t take(int count) {
    const uint32_t value = peek() >> 1 >> (63 - count);
    at += count;
    return value;
  }

  int32_t take_signed(int count) {
    return count ? int32_t(take(count) << (32 - count)) >> (32 - count) : 0;
  }

  // The zeros before the next one.
  size_t take_unary() {
    const size_t start = at;
    while (!overran() && !(peek() >> 32)) at += 32;
    at += __builtin_clzll(peek() | 1) + 1;
    return at - start - 1;
  }
};

int32_t unfold(uint32_t value) { return int32_t(value >> 1 ^ -(value & 1)); }

bool read_plain(Bits& bits, int width, int count, int32_t* column) {
  if (bits.at + size_t(width) * count > bits.end) return false;
  for (; count--; column += kFrames) *column = bits.take_signed(width);
  return true;
}

// Gambles that kCount codes lie within one peek, and moves on only if they did.
template <int kCount>
bool read_several(Bits& bits, int low_bits, int32_t* column) {
  uint64_t word = bits.peek();
  unsigned used = 0;
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    const unsigned zeros = __builtin_clzll(word | 1), length = zeros + 1 + low_bits;
    // The code's own closing one stands for one of the zeros.
    column[i * kFrames] = unfold(uint32_t(word >> (-length & 63)) + ((zeros - 1) << low_bits));
    word <<= length & 63;
    used += length;
  }
  if (used > kPeekBits) return false;
  bits.at += used;
  return true;
}

template <int kAtOnce>
bool read_rice(Bits& reader, int low_bits, int count, int32_t* column) {
  Bits bits = reader;  // a copy stays in registers
  while (count && !bits.overran()) {
    int done = kAtOnce;
    if (count < kAtOnce || !read_several<kAtOnce>(bits, low_bits, column)) {
      const size_t zeros = bits.take_unary();
      if (zeros << low_bits >> 30) return false;
      *column = unfold(zeros << low_bits | bits.take(low_bits));
      done = 1;
    }
    count -= done;
    column += done * kFrames;
  }
  reader = bits;
  return !bits.overran();
}

bool read_partition(Bits& bits, int parameter_bits, int count, int32_t* column) {
  const int low_bits = bits.take(parameter_bits);
  if (low_bits == (1 << parameter_bits) - 1) {
    const int width = bits.take(5);
    return read_plain(bits, width, count, column);
  }
  if (low_bits <= 9) return read_rice<4>(bits, low_bits, count, column);
  return low_bits <= kMostRiceBits && read_rice<2>(bits, low_bits, count, column);
}

bool read_residuals(Bits& bits, const Predictor& predictor, int32_t* column) {
  const int method = bits.take(2), halvings = bits.take(4), size = predictor.length >> halvings;
  if (method > 1 || size << halvings != predictor.length || size < predictor.order) return false;
  for (int at = predictor.order, end = size; end <= predictor.length; at = end, end += size)
    if (!read_partition(bits, 4 + method, end - at, column + at * kFrames)) return false;
  return true;
}

bool read_coefficients(Bits& bits, Predictor& predictor) {
  const int precision = bits.take(4) + 1;
  predictor.shift = bits.take_signed(5);
  for (int k = 0; k < predictor.order; ++k) predictor.coefficients[k] = bits.take_signed(precision);
  return precision < 16 && predictor.shift >= 0;
}

bool read_body(Bits& bits, int kind, Predictor& predictor, int32_t* column) {
  const int width = kSampleBits - predictor.wasted_bits;
  if (kind == kVerbatim) return read_plain(bits, width, predictor.length, column);
  if (kind == kConstant) {
    const int32_t value = bits.take_signed(width);
    for (int i = 0; i < predictor.length; ++i) column[i * kFrames] = value;
    return true;
  }
  const bool fixed = kind >= kFirstFixed && kind <= kFirstFixed + kMostFixedOrder;
  if (!fixed && (kind < kFirstLinear || kind >= kFirstLinear + kMostOrder)) return false;
  const int order = predictor.order = fixed ? kind - kFirstFixed : kind - kFirstLinear + 1;
  if (order > predictor.length || !read_plain(bits, width, order, column)) return false;
  if (fixed)
    __builtin_memcpy(predictor.coefficients, kFixed[order], sizeof kFixed[order]);
  else if (!read_coefficients(bits, predictor))
    return false;
  return read_residuals(bits, predictor, column);
}

size_t read_subframe(const Byte* data, size_t size, int length, Predictor& predictor,
                     int32_t* column) {
  Bits bits = {data, 0, size * 8};
  const int kind = bits.take(7);
  const size_t wasted_bits = bits.take(1) ? bits.take_unary() + 1 : 0;
  if (wasted_bits >= kSampleBits) return 0;
  predictor = {length, 0, 0, int(wasted_bits), {}};
  if (!read_body(bits, kind, predictor, column)) return 0;
  const uint32_t padding = bits.take(-bits.at % 8);
  return padding || bits.overran() ? 0 : bits.at / 8;
}

// No sum wrapped if this holds, since the first that did would have had only right samples in it.
bool is_sound(const Predictor& predictor, int32_t peak) {
  int64_t gain = 0;
  for (const int32_t coefficient : predictor.coefficients) gain += __builtin_abs(coefficient);
  return peak < 1 << (kSampleBits - 1 - predictor.wasted_bits) &&
         (peak + int64_t(1)) * gain <= INT32_MAX;
}

bool predict(const Predictor* predictors, int count, int32_t* rows) {
  Ints lengths = {}, orders = {}, shifts = {}, peaks = {};
  Words coefficients[kMostOrder] = {};
  int longest = 0, order = 0;
  for (int f = 0; f < count; ++f) {
    const Predictor& predictor = predictors[f];
    lengths[f] = predictor.length;
    orders[f] = predictor.order;
    shifts[f] = predictor.shift;
    for (int k = 0; k < predictor.order; ++k) coefficients[k][f] = predictor.coefficients[k];
    if (predictor.length > longest) longest = predictor.length;
    if (predictor.order > order) order = predictor.order;
  }
  Ints* row = reinterpret_cast<Ints*>(rows);
  Ints last = {};
  for (int i = 0; i < longest; ++i, ++row) {
    Words sum = {};
    for (int k = order - 1; k > 0; --k) sum += coefficients[k] * Words(row[-1 - k]);
    sum += coefficients[0] * Words(last);
    *row = last = Ints(Words(*row) + Words(Ints(sum) >> shifts & (orders <= i)));
    const Ints sizes = (last ^ last >> 31) & (lengths > i);
    peaks = sizes > peaks ? sizes : peaks;
  }
  for (int f = 0; f < count; ++f)
    if (!is_sound(predictors[f], peaks[f])) return false;
  return true;
}

}  // namespace

const Loops kLoops = {read_subframe, predict};

}  // namespace gpuload::flac::ISA
