#include "jpeg/codes.h"

#include <algorithm>

namespace gpuload {

bool Code::assign(Bytes definition, bool is_dc) {
  definition_.assign(definition.data, definition.data + definition.size);
  is_dc_ = is_dc;
  if (is_dc && std::any_of(definition_.begin() + kLongestCode, definition_.end(),
                           [](Byte size) { return size > 15; }))
    return false;
  Symbol* unfilled = short_codes_;
  for (int bits = 1, code = 0, index = 0; bits <= kLongestCode; ++bits, code *= 2) {
    const int count = definition_[bits - 1];
    offsets_[bits] = index - code;
    code += count;
    if (code >= 1 << bits) return false;  // no code may be all ones
    ends_[bits] = code << (kLongestCode - bits);
    for (int i = 0; i < count && bits <= kLookupBits; ++i)
      unfilled = std::fill_n(unfilled, kTableSize >> bits, interpret(bits, index + i));
    index += count;
  }
  std::fill(unfilled, short_codes_ + kTableSize, Symbol{});
  return true;
}

bool Code::is(Bytes definition) const {
  return definition_.size() == definition.size &&
         std::equal(definition_.begin(), definition_.end(), definition.data);
}

Symbol Code::interpret(int code_bits, int index) const {
  constexpr int kSixteenZeros = 0xf0;
  const int symbol = definition_[kLongestCode + index];
  if (!is_dc_ && symbol == 0) return {uint8_t(code_bits), 0, 0};
  if (!is_dc_ && symbol % 16 == 0 && symbol != kSixteenZeros) return {};
  return {uint8_t(code_bits), uint8_t(symbol % 16), uint8_t(symbol / 16 + 1)};
}

Symbol Code::read_long(uint64_t stream) const {
  const int top = int(stream >> (64 - kLongestCode));
  int bits = kLookupBits + 1;
  for (int shorter = kLookupBits + 1; shorter <= kLongestCode; ++shorter)
    bits += top >= ends_[shorter];
  if (top < ends_[kLookupBits] || bits > kLongestCode) return {};
  return interpret(bits, (top >> (kLongestCode - bits)) + offsets_[bits]);
}

}  // namespace gpuload
