// The two inner loops of the FLAC decoder.
//
// Each sample of a frame is predicted from those just before it, so one frame cannot be vectorised.
// But frames are independent: eight are laid side by side, and predicted together.
//
//   rows:  | kMostOrder rows, whatever they hold | sample 0 of frames 0..7 | sample 1 ... |
#pragma once

#include <cstddef>
#include <cstdint>

#include "bytes.h"

namespace gpuload::flac {

constexpr int kFrames = 8, kMostOrder = 32, kSampleBits = 16;
// A subframe is checked against its end only now and then, and reads past it by less than this.
constexpr size_t kSlack = 256;

// Every kind of subframe is a linear predictor. Its first `order` samples are stored as they are.
struct Predictor {
  int length, order, shift, wasted_bits;
  int32_t coefficients[kMostOrder];
};

struct Loops {
  // Puts the residuals of `length` samples into every kFrames-th place of `column`. Gives the
  // bytes that the subframe took, or 0 if it is malformed.
  size_t (*read_subframe)(const Byte* data, size_t size, int length, Predictor& predictor,
                          int32_t* column);
  // Turns the residuals from the row of sample 0 on into samples, less their wasted bits. False if
  // one is out of range, or a sum may have needed over 32 bits.
  bool (*predict)(const Predictor* predictors, int count, int32_t* rows);
};

namespace avx2 {
extern const Loops kLoops;
}
namespace portable {
extern const Loops kLoops;
}

}  // namespace gpuload::flac
