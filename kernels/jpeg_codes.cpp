#include "jpeg_codes.h"

#include <algorithm>

namespace gpuload {
namespace {

constexpr int kLongestCode = 16, kSixteenZeros = 0xf0;

// Times an 8-bit quantiser, a value of this size still fits 16 bits, so no step has to check it.
constexpr int kMostQuickValueBits = 7;

// Works out the entry for one value of the lookup bits.
class EntryMaker {
 public:
  EntryMaker(const Codes& codes, int index)
      : codes_(codes), stream_(uint64_t(index) << (64 - kLookupBits)) {}

  Entry make(TableKind kind) {
    const Symbol first = look(kind == kStartTable ? codes_.dc : codes_.ac);
    if (!fits(first) || (kind != kStartTable && !is_small(first))) return {};
    entry_.first_advance = std::max<int>(first.advance, 1);
    take(first);
    if (kind != kTailTable && first.advance) {
      Symbol next = look(codes_.ac);
      if (fits(next) && next.advance && is_small(first) && is_small(next) &&
          first.advance + next.advance <= kLongestRun) {
        entry_.first_value = value_;
        entry_.last_advance = next.advance;
        take(next);
        next = look(codes_.ac);
      }
      if (fits(next) && !next.advance) take(next);
    }
    entry_.other_bits = 64 - entry_.bits;
    entry_.last_bias = int16_t(value_ - int(stream_ >> entry_.other_bits));
    return entry_;
  }

  // How many indices from this one on are sure to have the same entry.
  int repeats() const { return kTableSize >> std::min(seen_, kLookupBits); }

 private:
  static bool is_small(Symbol symbol) { return symbol.value_bits <= kMostQuickValueBits; }
  static int code_and_sign(Symbol symbol) { return symbol.code_bits + (symbol.value_bits > 0); }

  Symbol look(const Code& code) {
    const Symbol symbol = code.read_short(stream_ << entry_.bits);
    seen_ = symbol.code_bits ? entry_.bits + code_and_sign(symbol) : kLookupBits;
    return symbol;
  }

  bool fits(Symbol symbol) const {
    return symbol.code_bits && entry_.bits + code_and_sign(symbol) <= kLookupBits &&
           entry_.bits + symbol.bits() <= kMostStepBits;
  }

  void take(Symbol symbol) {
    if (symbol.advance)
      value_ = symbol.value(stream_ << entry_.bits);
    else
      entry_.skip = kBlockSpan - 1;
    entry_.bits += symbol.bits();
  }

  const Codes& codes_;
  const uint64_t stream_;
  Entry entry_ = {};
  int value_ = 0, seen_ = 0;
};

void fill_table(const Codes& codes, TableKind kind, Workspace& space) {
  Entry* table = space.tables + (codes.first_table + kind) * kTableSize;
  for (int index = 0; index < kTableSize;) {
    EntryMaker maker(codes, index);
    const Entry entry = maker.make(kind);
    for (const int end = (index | (maker.repeats() - 1)) + 1; index < end; ++index)
      table[index] = entry;
  }
}

}  // namespace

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

Codes* CodeStore::acquire(const Component& component, Workspace& space) {
  for (Codes& codes : slots_) {
    if (!codes.dc.is(component.dc_code) || !codes.ac.is(component.ac_code)) continue;
    ++codes.users;
    return &codes;
  }
  while (slots_[next_].users) next_ = (next_ + 1) % kCodeSlots;
  Codes& codes = slots_[next_];
  codes.first_table = 1 + next_ * kTableKinds;
  next_ = (next_ + 1) % kCodeSlots;
  codes.ac.forget();
  if (!codes.dc.assign(component.dc_code, true) || !codes.ac.assign(component.ac_code, false)) {
    codes.dc.forget();
    return nullptr;
  }
  for (TableKind kind : {kStartTable, kMiddleTable, kTailTable}) fill_table(codes, kind, space);
  ++codes.users;
  return &codes;
}

}  // namespace gpuload
