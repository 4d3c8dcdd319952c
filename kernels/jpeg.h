// JPEG to uint8 planes, decoding no more than the arena's region needs.
#pragma once

#include <cstddef>
#include <stdexcept>

#include "arena.h"

namespace gpuload {

struct Bytes {
  const Byte* data;
  size_t size;
};

struct JpegError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What the markers before the first scan say.
struct JpegHeader {
  int width = 0, height = 0, components = 0;
  int orientation = 1;  // EXIF
  size_t scan = 0;      // where the first SOS marker's payload starts
};

// False if `file` is no 8-bit JPEG with a whole header.
bool parse_jpeg_header(Bytes file, JpegHeader& header);

// The index of the new picture, or -1 for a file that is left to Pillow: one that is no JPEG, is
// rotated, or is neither grey nor YCbCr. Throws JpegError for a damaged one.
int add_jpeg(Arena& arena, Bytes file, bool luma_only);

// As add_jpeg, for a file whose header has been checked. Always -1 in a build without the library.
int decode_with_library(Arena& arena, Bytes file, bool luma_only);
const char* jpeg_library();

// A picture with JPEG's colour matrix and no planes filled in.
Picture jpeg_picture(int width, int height, int plane_count);

}  // namespace gpuload
