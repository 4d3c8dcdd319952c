// FLAC of one channel and 16 bits, as speech is stored. The libraries decode a frame at a time, at
// about a third of this speed, which would bound a data set that is larger than memory.
#pragma once

#include <cstdint>

namespace gpuload::flac {

// Samples [start, start + count) of an open file whose rate is `rate`, with every frame's checksums
// and place verified. False for any other file, and at any fault: libsndfile then has the say.
bool read_samples(int descriptor, int rate, int64_t start, int64_t count, int16_t* out,
                  bool use_avx2);

}  // namespace gpuload::flac
