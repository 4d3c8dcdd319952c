#include "flac_headers.h"

#include <cstring>

#include "flac_loops.h"

namespace gpuload::flac {
namespace {

constexpr int kRates[12] = {0,     88200, 176400, 192000, 8000,  16000,
                            22050, 24000, 32000,  44100,  48000, 96000};

uint64_t take(const Byte*& data, int count) {
  uint64_t value = 0;
  while (count--) value = value << 8 | *data++;
  return value;
}

// As UTF-8 spells a character, with up to seven bytes. -1 if it is malformed.
int64_t take_number(const Byte*& data) {
  const int ones = __builtin_clz(~(uint32_t(*data) << 24));
  if (ones == 1 || ones == 8) return -1;
  int64_t number = *data++ & 0x7f >> ones;
  for (int i = 1; i < ones; ++i) {
    if (*data >> 6 != 2) return -1;
    number = number << 6 | (*data++ & 0x3f);
  }
  return number;
}

int take_length(const Byte*& data, int code) {
  if (code == 6 || code == 7) return int(take(data, code - 5)) + 1;
  return code >= 8 ? 1 << code : code >= 2 ? 144 << code : 192 * code;
}

int take_rate(const Byte*& data, int code, const Stream& stream) {
  if (code < 12) return code ? kRates[code] : stream.rate;
  if (code == 12) return int(take(data, 1)) * 1000;
  return code == 15 ? -1 : int(take(data, 2)) * (code == 14 ? 10 : 1);
}

// The remainder of a CRC of `width` bits, one byte further on.
constexpr unsigned advance(unsigned remainder, unsigned polynomial, int width) {
  for (int bit = 0; bit < 8; ++bit)
    remainder = remainder << 1 ^ (remainder >> (width - 1) ? polynomial : 0);
  return remainder;
}

constexpr unsigned kHeaderPolynomial = 0x107, kFramePolynomial = 0x18005;
constexpr int kSlice = 16;

// What a byte adds to the frame's CRC, by the number of bytes that follow it.
struct Remainders {
  uint16_t of[kSlice][256] = {};

  constexpr Remainders() {
    for (unsigned byte = 0; byte < 256; ++byte)
      for (unsigned later = 0, remainder = byte << 8; later < kSlice; ++later)
        of[later][byte] = remainder = advance(remainder, kFramePolynomial, 16);
  }
};
constexpr Remainders kRemainders;

}  // namespace

std::optional<Stream> parse_stream_header(const Byte* data) {
  if (std::memcmp(data, "fLaC", 4) || data[4] & 0x7f) return std::nullopt;
  data += 8;
  const int least = take(data, 2), most = take(data, 2);
  data += 6;  // the sizes of frames, which may be unknown
  const uint64_t packed = take(data, 8);
  const int channels = (packed >> 41 & 7) + 1, bits = (packed >> 36 & 31) + 1;
  if (channels != 1 || bits != kSampleBits) return std::nullopt;
  return Stream{least, most, int(packed >> 44), int64_t(packed << 28 >> 28)};
}

std::optional<FrameHeader> parse_frame_header(const Byte* data, const Stream& stream) {
  constexpr Byte kMono = 0x00, kMono16 = 0x08;
  if (data[0] != 0xff || data[1] >> 1 != 0x7c || (data[3] != kMono && data[3] != kMono16))
    return std::nullopt;
  const bool counts_samples = data[1] & 1;
  const Byte* at = data + 4;
  const int64_t number = take_number(at);
  const int length = take_length(at, data[2] >> 4);
  if (number < 0 || length < 1 || length > stream.most_length ||
      take_rate(at, data[2] & 15, stream) != stream.rate ||
      (!counts_samples && stream.least_length != stream.most_length))
    return std::nullopt;
  unsigned remainder = 0;
  for (const Byte* byte = data; byte <= at; ++byte)
    remainder = advance(remainder ^ *byte, kHeaderPolynomial, 8);
  if (remainder) return std::nullopt;
  return FrameHeader{counts_samples ? number : number * stream.most_length, length,
                     int(at + 1 - data)};
}

bool has_right_checksum(const Byte* frame, size_t size) {
  const auto& of = kRemainders.of;
  unsigned remainder = 0;
  for (; size >= kSlice; size -= kSlice, frame += kSlice) {
    unsigned rest = 0;
    for (int i = 2; i < kSlice; ++i) rest ^= of[kSlice - 1 - i][frame[i]];
    remainder = rest ^ of[kSlice - 1][frame[0] ^ remainder >> 8] ^
                of[kSlice - 2][frame[1] ^ (remainder & 0xff)];
  }
  for (; size--; ++frame) remainder = (remainder << 8 & 0xffff) ^ of[0][*frame ^ remainder >> 8];
  return remainder == 0;
}

}  // namespace gpuload::flac
