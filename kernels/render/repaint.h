// The passes on the CPU. Their rows are made in whole vectors, which a row's spare bytes allow.
#pragma once

#include <cstdint>
#include <vector>

#include "plan.h"
#include "render/fused.h"

namespace gpuload {

// A nearest-neighbour warp as byte shuffles, worked out once for a clip. A chunk is 16 neighbouring
// pixels of an output row, and each of its pieces brings those that lie in 16 bytes of the input.
struct Shuffles {
  struct Piece {
    int8_t order[16];  // for each pixel of the chunk, its byte of those 16, or -1
    int32_t from, to;  // bytes from the corners of the two planes
  };
  std::vector<Piece> pieces, fills;
  size_t piece_count = 0, fill_count = 0;
  std::vector<int32_t> key;  // what they were made for
};

// convert_picture is a quicker way to a kResample pass that only turns 4:2:0 into RGB; it is false,
// and does nothing, for any other. repaint does every other kind of pass.
namespace avx2 {
bool convert_picture(const View& view, const Picture& picture, const Byte* samples, Byte* out);
void repaint(const Pass& pass, const Picture& source, Byte* scratch, Shuffles& shuffles);
}  // namespace avx2
namespace portable {
bool convert_picture(const View& view, const Picture& picture, const Byte* samples, Byte* out);
void repaint(const Pass& pass, const Picture& source, Byte* scratch, Shuffles& shuffles);
}  // namespace portable

}  // namespace gpuload
