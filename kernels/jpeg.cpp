#include "jpeg.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace gpuload {
namespace {

constexpr Byte kStartOfScan = 0xda, kExifMarker = 0xe1;
constexpr Byte kEndOfImage[] = {0xff, 0xd9};

unsigned read16(const Byte* at, bool big_endian = true) {
  return big_endian ? at[0] << 8 | at[1] : at[1] << 8 | at[0];
}

bool starts_frame(Byte marker) {
  return marker >> 4 == 0xc && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
}

int exif_orientation(Bytes tiff) {
  if (tiff.size < 8) return 1;
  const bool big = tiff.data[0] == 'M';
  const size_t high = read16(tiff.data + (big ? 4 : 6), big),
               low = read16(tiff.data + (big ? 6 : 4), big);
  size_t at = high << 16 | low;
  if (at + 2 > tiff.size) return 1;
  unsigned entries = read16(tiff.data + at, big);
  for (at += 2; entries-- && at + 12 <= tiff.size; at += 12)
    if (read16(tiff.data + at, big) == 0x112) return read16(tiff.data + at + 8, big);
  return 1;
}

// A crop may stop decoding before the cut, so whether a file is whole is settled first.
bool is_whole(Bytes file, const JpegHeader& header) {
  return std::memcmp(file.data + file.size - 2, kEndOfImage, 2) == 0 ||
         memmem(file.data + header.scan, file.size - header.scan, kEndOfImage, 2);
}

}  // namespace

bool parse_jpeg_header(Bytes file, JpegHeader& header) {
  if (file.size < 4 || read16(file.data) != 0xffd8) return false;
  for (size_t at = 2; at + 4 <= file.size && file.data[at] == 0xff;) {
    const Byte marker = file.data[at + 1];
    if (marker == 0xff) {
      ++at;
      continue;
    }
    const size_t length = read16(file.data + at + 2);
    if (length < 2 || at + 2 + length > file.size) return false;
    const Bytes payload = {file.data + at + 4, length - 2};
    if (starts_frame(marker)) {
      if (payload.size < 6 || payload.data[0] != 8) return false;
      header.height = read16(payload.data + 1);
      header.width = read16(payload.data + 3);
      header.components = payload.data[5];
    } else if (marker == kExifMarker && payload.size > 6 &&
               !std::memcmp(payload.data, "Exif\0", 6)) {
      header.orientation = exif_orientation({payload.data + 6, payload.size - 6});
    } else if (marker == kStartOfScan) {
      header.scan = at + 4;
      return header.width > 0 && header.height > 0;
    }
    at += 2 + length;
  }
  return false;
}

Picture jpeg_picture(int width, int height, int plane_count) {
  constexpr float kGrey[12] = {1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0};
  constexpr float kFullRange601[12] = {1, 0,          1.402f,     -128 * 1.402f,
                                       1, -0.344136f, -0.714136f, 128 * (0.344136f + 0.714136f),
                                       1, 1.772f,     0,          -128 * 1.772f};
  Picture picture = {{}, plane_count, width, height, 0, {}};
  std::copy_n(plane_count == 1 ? kGrey : kFullRange601, 12, picture.to_rgb);
  return picture;
}

int add_jpeg(Arena& arena, Bytes file, bool luma_only) {
  JpegHeader header;
  if (!parse_jpeg_header(file, header)) return -1;
  if (header.width > kMaxSide || header.height > kMaxSide)
    throw JpegError("the picture is " + std::to_string(header.width) + "x" +
                    std::to_string(header.height) + ", past the limit of " +
                    std::to_string(kMaxSide) + " pixels a side");
  if (!is_whole(file, header)) throw JpegError("the JPEG is cut short");
  if (header.orientation > 1 || (header.components != 1 && header.components != 3)) return -1;
  return decode_with_library(arena, file, luma_only);
}

}  // namespace gpuload
