// The segments in front of a JPEG's first scan: a marker, a length and a payload each.
#pragma once

#include <cstddef>

#include "plan.h"

namespace gpuload {

struct Bytes {
  const Byte* data;
  size_t size;
};

enum Marker : Byte {
  kBaselineFrame = 0xc0,
  kExtendedFrame = 0xc1,
  kHuffmanTables = 0xc4,
  kStartOfScan = 0xda,
  kQuantisers = 0xdb,
  kRestartInterval = 0xdd,
  kExif = 0xe1,
  kAdobe = 0xee,
  kComment = 0xfe,
  kPadding = 0xff,  // a single byte, with no length
};

inline unsigned read16(const Byte* at, bool big_endian = true) {
  return big_endian ? at[0] << 8 | at[1] : at[1] << 8 | at[0];
}

// Calls visit(marker, payload) for each segment up to the first scan's, with a payload that lies
// within `file`. False if `visit` gives false, or the file is malformed before that.
template <class Visit>
bool visit_segments(Bytes file, Visit visit) {
  if (file.size < 2 || read16(file.data) != 0xffd8) return false;
  for (size_t at = 2; at + 4 <= file.size && file.data[at] == 0xff;) {
    const Byte marker = file.data[at + 1];
    if (marker == kPadding) {
      if (!visit(marker, Bytes{file.data + ++at, 0})) return false;
      continue;
    }
    const size_t length = read16(file.data + at + 2);
    if (length < 2 || at + 2 + length > file.size) return false;
    if (!visit(marker, Bytes{file.data + at + 4, length - 2})) return false;
    if (marker == kStartOfScan) return true;
    at += 2 + length;
  }
  return false;
}

}  // namespace gpuload
