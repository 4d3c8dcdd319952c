// Huffman codes, and the lookup tables that are made from them.
#pragma once

#include <vector>

#include "jpeg_loops.h"

namespace gpuload {

// One code word and the value bits behind it.
struct alignas(4) Symbol {
  uint8_t code_bits = 0;  // 0 if the bits are no code, or mean nothing in a sequential scan
  uint8_t value_bits = 0;
  uint8_t advance = 0;  // the zeros before the value, plus one; 0 ends the block

  int bits() const { return code_bits + value_bits; }
  // `stream` holds the symbol in its top bits.
  int value(uint64_t stream) const {
    const int raw = int(stream << code_bits >> 1 >> (63 - value_bits));
    const int range = 1 << value_bits;
    return raw + ((2 * raw - range) >> 31 & (1 - range));
  }
};

class Code {
 public:
  // False if `definition` is no prefix code that the standard allows.
  bool assign(Bytes definition, bool is_dc);
  bool is(Bytes definition) const;
  void forget() { definition_.clear(); }

  Symbol read_short(uint64_t stream) const { return short_codes_[stream >> (64 - kLookupBits)]; }
  Symbol read(uint64_t stream) const {
    const Symbol symbol = read_short(stream);
    return symbol.code_bits ? symbol : read_long(stream);
  }

 private:
  Symbol read_long(uint64_t stream) const;
  Symbol interpret(int code_bits, int index) const;

  std::vector<Byte> definition_;
  bool is_dc_ = false;
  Symbol short_codes_[kTableSize];
  int ends_[17];     // [bits]: the 16-bit numbers below this start with a code of at most so many
  int offsets_[17];  // [bits]: from a code to its symbol's index
};

// The codes of one component, and where their tables lie in the workspace.
struct Codes {
  Code dc, ac;
  int first_table = 0;
  int users = 0;
};

// Keeps tables from file to file, since the frames of a clip mostly have the same codes.
class CodeStore {
 public:
  // Null if a code is invalid. The caller lowers `users` when it is done.
  Codes* acquire(const Component& component, Workspace& space);

 private:
  Codes slots_[kCodeSlots];
  int next_ = 0;
};

}  // namespace gpuload
