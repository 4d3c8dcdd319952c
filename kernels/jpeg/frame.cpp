#include "jpeg/frame.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace gpuload {
namespace {

constexpr int kTableSlots = 4;

class FrameParser {
 public:
  explicit FrameParser(Frame& frame) : frame_(frame) {
    frame.component_count = frame.restart_interval = 0;
  }

  bool read_segment(Byte marker, Bytes payload) {
    switch (marker) {
      case kBaselineFrame:
      case kExtendedFrame:
        return read_frame(payload);
      case kHuffmanTables:
        return read_codes(payload);
      case kQuantisers:
        return read_quantisers(payload);
      case kStartOfScan:
        return read_scan(payload);
      case kRestartInterval:
        if (payload.size == 2) frame_.restart_interval = read16(payload.data);
        return payload.size == 2;
      case kAdobe:
        if (payload.size >= 12 && !std::memcmp(payload.data, "Adobe", 5))
          maybe_rgb_ |= payload.data[11] != 1;
        return true;
      default:
        return marker >> 4 == 0xe || marker == kComment;
    }
  }

 private:
  bool read_frame(Bytes payload) {
    if (frame_.component_count || payload.size < 6 || payload.data[0] != 8) return false;
    const int count = frame_.component_count = payload.data[5];
    if ((count != 1 && count != 3) || payload.size != size_t(6 + 3 * count)) return false;
    frame_.height = read16(payload.data + 1);
    frame_.width = read16(payload.data + 3);
    frame_.most_across = frame_.most_down = frame_.unit_blocks = 0;
    for (int c = 0; c < count; ++c) {
      const Byte* fields = payload.data + 6 + 3 * c;
      int across = fields[1] >> 4, down = fields[1] & 15;
      if (across < 1 || across > 4 || down < 1 || down > 4 || fields[2] >= kTableSlots)
        return false;
      if (count == 1) across = down = 1;  // a lone component is never interleaved
      ids_[c] = fields[0];
      quantiser_slots_[c] = fields[2];
      frame_.components[c].across = across;
      frame_.components[c].down = down;
      frame_.most_across = std::max(frame_.most_across, across);
      frame_.most_down = std::max(frame_.most_down, down);
      frame_.unit_blocks += across * down;
    }
    return frame_.unit_blocks <= kMaxUnitBlocks && std::min(frame_.width, frame_.height) > 0 &&
           std::max(frame_.width, frame_.height) <= kMaxSide;
  }

  bool read_codes(Bytes rest) {
    while (rest.size > kLongestCode) {
      const int is_ac = rest.data[0] >> 4, slot = rest.data[0] & 15;
      const Byte* counts = rest.data + 1;
      const size_t symbols = std::accumulate(counts, counts + kLongestCode, 0);
      const size_t size = kLongestCode + symbols;
      if (is_ac > 1 || slot >= kTableSlots || symbols > 256 || size >= rest.size) return false;
      codes_[is_ac][slot] = {counts, size};
      rest = {counts + size, rest.size - size - 1};
    }
    return rest.size == 0;
  }

  bool read_quantisers(Bytes rest) {
    for (; rest.size > kBlockSize;
         rest = {rest.data + kBlockSize + 1, rest.size - kBlockSize - 1}) {
      if (rest.data[0] >= kTableSlots) return false;  // as are tables of 16 bits
      quantisers_[rest.data[0]] = rest.data + 1;
    }
    return rest.size == 0;
  }

  bool read_scan(Bytes payload) {
    constexpr Byte kAllCoefficients[] = {0, 63, 0};
    const int count = frame_.component_count;
    if (!count || payload.size != size_t(4 + 2 * count) || payload.data[0] != count ||
        std::memcmp(payload.data + 1 + 2 * count, kAllCoefficients, 3))
      return false;
    for (int c = 0; c < count; ++c) {
      const Byte* fields = payload.data + 1 + 2 * c;
      const int dc_slot = fields[1] >> 4, ac_slot = fields[1] & 15;
      if (fields[0] != ids_[c] || dc_slot >= kTableSlots || ac_slot >= kTableSlots) return false;
      Component& component = frame_.components[c];
      component.dc_code = codes_[0][dc_slot];
      component.ac_code = codes_[1][ac_slot];
      const Byte* quantisers = quantisers_[quantiser_slots_[c]];
      if (!component.dc_code.data || !component.ac_code.data || !quantisers) return false;
      std::copy_n(quantisers, kBlockSize, component.quantisers);
    }
    return count == 1 || is_plain_ycbcr();
  }

  bool is_plain_ycbcr() const {
    return !maybe_rgb_ && std::memcmp(ids_, "RGB", 3) && ids_[0] != ids_[1] && ids_[0] != ids_[2] &&
           ids_[1] != ids_[2];
  }

  Frame& frame_;
  Byte ids_[3] = {}, quantiser_slots_[3] = {};
  const Byte* quantisers_[kTableSlots] = {};
  Bytes codes_[2][kTableSlots] = {};
  bool maybe_rgb_ = false;
};

}  // namespace

bool parse_frame(Bytes file, Frame& frame) {
  FrameParser parser(frame);
  return visit_segments(file, [&](Byte marker, Bytes payload) {
    const Byte* after = payload.data + payload.size;
    frame.scan = {after, size_t(file.data + file.size - after)};
    return parser.read_segment(marker, payload);
  });
}

}  // namespace gpuload
