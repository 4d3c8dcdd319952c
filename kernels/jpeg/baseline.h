// Our own decoder, for the common kind of JPEG. Its pixels are exactly libjpeg-turbo's.
#pragma once

#include <optional>
#include <vector>

#include "isa.h"
#include "jpeg/jpeg.h"

namespace gpuload {

struct JpegRequest {
  Arena* arena;
  Bytes file;  // it need last only until the next request is asked for
  bool luma_only;
};

using RequestOf = std::function<JpegRequest(size_t)>;

// Writes the planes of `count` files into their arenas, several files at a time. A file that is
// unusual or damaged gets no picture.
std::vector<std::optional<Picture>> decode_baseline(size_t count, const RequestOf& request_of,
                                                    Isa most);

}  // namespace gpuload
