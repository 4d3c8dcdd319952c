// FFmpeg gives every frame codes of its own, so tables have to be quick to make. They are filled
// code word by code word, and whatever can follow a first symbol is worked out only once for each
// number of bits that it leaves.
#include "jpeg/tables.h"

#include <algorithm>

namespace gpuload {
namespace {

// Times an 8-bit quantiser, a value of this size still fits 16 bits, so no step has to check it.
constexpr int kSmallValueBits = 7;
constexpr int kBitsPastLookup = kMostStepBits - kLookupBits;

struct Word {
  Symbol symbol;
  int code;

  // The bits of the word with `raw` as its value bits, and what those mean.
  int pattern(int raw) const { return code << symbol.value_bits | raw; }
  int value(int raw) const { return symbol.value_of(raw); }
};

// The words that fit a lookup, shortest first.
class Words {
 public:
  Words(const Code& code, int most_value_bits) {
    for (int index = 0; index < kTableSize;) {
      const Symbol symbol = code.read_short(uint64_t(index) << (64 - kLookupBits));
      if (!symbol.code_bits) break;
      const Word word = {symbol, index >> (kLookupBits - symbol.code_bits)};
      if (symbol.value_bits <= most_value_bits) words_[count_++] = word;
      if (!symbol.advance) end_of_block = word;
      index += kTableSize >> symbol.code_bits;
    }
  }

  const Word* begin() const { return words_; }
  const Word* end() const { return words_ + count_; }

  Word end_of_block = {};

 private:
  Word words_[256];
  int count_ = 0;
};

Entry single(int bits, int pattern, int advance, int value, bool ends_block) {
  const uint8_t skip = ends_block ? kBlockSpan - 1 : 0;
  return {uint8_t(bits), uint8_t(64 - bits),      uint8_t(advance), 0, 0,
          skip,          int16_t(value - pattern)};
}

// Sets the entries of a table of `width` bits whose index starts with the `bits` of `pattern`.
void fill(Entry* table, int width, int pattern, int bits, Entry entry) {
  std::fill_n(table + (pattern << (width - bits)), 1 << (width - bits), entry);
}

// One symbol an entry. For either sign, the value differs from the pattern by a constant.
void fill_singles(const Words& words, Entry* table, int width) {
  std::fill_n(table, 1 << width, Entry{});
  for (const Word& word : words) {
    const Symbol symbol = word.symbol;
    const int sign_bits = symbol.value_bits > 0, known = symbol.code_bits + sign_bits;
    if (symbol.code_bits > width) break;
    if (known > width || symbol.bits() > width + kBitsPastLookup) continue;
    for (int sign = 0; sign <= sign_bits; ++sign) {
      const int raw = sign << symbol.value_bits >> 1;
      fill(table, width, word.code << sign_bits | sign, known,
           single(symbol.bits(), word.pattern(raw), std::max<int>(symbol.advance, 1),
                  word.value(raw), !symbol.advance));
    }
  }
}

// Lets the entries of singles take the end of the block too.
void add_ends(const Words& words, Entry* table, int width) {
  const Word end = words.end_of_block;
  if (!end.symbol.code_bits) return;
  for (const Word& word : words) {
    if (word.symbol.code_bits + end.symbol.code_bits > width) break;
    const int bits = word.symbol.bits() + end.symbol.code_bits;
    if (bits > width || !word.symbol.advance) continue;
    for (int raw = 0; raw < 1 << word.symbol.value_bits; ++raw) {
      const int pattern = word.pattern(raw) << end.symbol.code_bits | end.code;
      fill(table, width, pattern, bits,
           single(bits, pattern, word.symbol.advance, word.value(raw), true));
    }
  }
}

// Lets the entries of singles take what follows. `sequels + 2^n` is its table for n bits.
void add_sequels(const Words& words, const Entry* sequels, Entry* table) {
  for (const Word& word : words) {
    const Symbol symbol = word.symbol;
    const int bits = symbol.bits();
    if (bits >= kLookupBits || !symbol.advance || symbol.value_bits > kSmallValueBits) continue;
    const int count = kTableSize >> bits;
    for (int i = 0; i < count; ++i) {
      const Entry next = sequels[count + i];
      if (!next.bits || symbol.advance + next.first_advance > kLongestRun) continue;
      const Entry both = {uint8_t(bits + next.bits),
                          uint8_t(next.other_bits - bits),
                          symbol.advance,
                          0,
                          next.first_advance,
                          next.skip,
                          0};
      for (int raw = 0; raw < 1 << symbol.value_bits; ++raw) {
        Entry& entry = table[word.pattern(raw) * count + i] = both;
        entry.first_value = int8_t(word.value(raw));
        entry.last_bias = int16_t(next.last_bias - (word.pattern(raw) << next.bits));
      }
    }
  }
}

void fill_tables(const Codes& codes, Entry* tables) {
  const Words dc(codes.dc, kMostStepBits), ac(codes.ac, kSmallValueBits);
  Entry sequels[kTableSize];
  for (int width = 1; width < kLookupBits; ++width) {
    fill_singles(ac, sequels + (1 << width), width);
    add_ends(ac, sequels + (1 << width), width);
  }
  Entry *start = tables + kStartTable * kTableSize, *middle = tables + kMiddleTable * kTableSize,
        *tail = tables + kTailTable * kTableSize;
  fill_singles(dc, start, kLookupBits);
  add_sequels(dc, sequels, start);
  fill_singles(ac, tail, kLookupBits);
  std::copy_n(tail, kTableSize, middle);
  add_sequels(ac, sequels, middle);
}

}  // namespace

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
  fill_tables(codes, space.tables + codes.first_table * kTableSize);
  ++codes.users;
  return &codes;
}

}  // namespace gpuload
