// Our own decoder, for the common kind of JPEG. Its pixels are exactly libjpeg-turbo's.
#pragma once

#include <optional>
#include <vector>

#include "jpeg.h"

namespace gpuload {

// Writes the planes of `count` files into the arena, several files at a time. A file that is
// unusual or damaged gets no picture.
std::vector<std::optional<Picture>> decode_baseline(Arena& arena, size_t count,
                                                    const FileOf& file_of, bool luma_only,
                                                    bool use_avx2);

}  // namespace gpuload
