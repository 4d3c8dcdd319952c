// A scan's entropy-coded bytes without stuffing and restart markers, so that bits can be read
// blind.
#pragma once

#include <cstring>
#include <vector>

#include "jpeg/loops.h"

namespace gpuload {

class Scan {
 public:
  // Copies up to the first marker that is not the next restart.
  void assign(Bytes stuffed) {
    if (bytes_.size() < stuffed.size + kSlack) bytes_.resize(stuffed.size + kSlack);
    ends_.clear();
    interval_ = 0;
    const Byte *from = stuffed.data, *const end = from + stuffed.size;
    Byte* to = bytes_.data();
    while (const void* found = std::memchr(from, 0xff, end - from)) {
      const size_t plain = static_cast<const Byte*>(found) - from;
      std::memcpy(to, from, plain);
      to += plain;
      from += plain;
      if (end - from < 2) break;
      if (from[1] == 0)
        *to++ = 0xff;
      else if (from[1] == kFirstRestart + ends_.size() % 8)
        ends_.push_back(to);
      else
        break;
      from += 2;
    }
    ends_.push_back(to);
  }

  const Byte* begin() const { return bytes_.data(); }
  size_t size() const { return ends_.back() - begin(); }

  // Whether `cursor` has used only bits of the present restart interval.
  bool holds(const Cursor& cursor) const { return next_byte(cursor) <= ends_[interval_]; }

  // Moves to the next interval. False if there is none, or this one has bytes left over.
  bool restart(Cursor& cursor) {
    if (next_byte(cursor) != ends_[interval_] || interval_ + 1 == ends_.size()) return false;
    cursor.byte = ends_[interval_++];
    cursor.bit = 0;
    return true;
  }

 private:
  static constexpr size_t kFirstRestart = 0xd0;
  // A cursor is checked once for each stretch, and no coefficient takes over 31 bits.
  static constexpr size_t kSlack = kStretchBlocks * kBlockSize * 4 + sizeof(uint64_t);

  static const Byte* next_byte(const Cursor& cursor) { return cursor.byte + (cursor.bit > 0); }

  std::vector<Byte> bytes_;
  std::vector<const Byte*> ends_;
  size_t interval_ = 0;
};

}  // namespace gpuload
