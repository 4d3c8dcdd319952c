// The framing of FLAC, after RFC 9639, for streams of one channel of 16 bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "plan.h"

namespace gpuload::flac {

// The signature, the first block's header, and STREAMINFO up to its MD5 sum.
constexpr size_t kStreamHeaderBytes = 26;
constexpr size_t kMostFrameHeaderBytes = 16;

struct Stream {
  int least_length, most_length;  // of a frame, but for the last
  int rate;
  int64_t samples;
};

struct FrameHeader {
  int64_t first;  // sample
  int length, bytes;
};

// Each reads as many bytes as its constant says, and gives nothing for another kind of stream.
std::optional<Stream> parse_stream_header(const Byte* data);
std::optional<FrameHeader> parse_frame_header(const Byte* data, const Stream& stream);

// `size` takes in the checksum that ends the frame.
bool has_right_checksum(const Byte* frame, size_t size);

}  // namespace gpuload::flac
