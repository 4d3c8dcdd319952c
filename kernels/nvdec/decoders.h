// One engine's decoders. Making one takes up to 280 ms and resizing one under 1 ms, so each codec
// keeps its own, which grows to the largest picture that it has met.
#pragma once

#include <map>

#include "clip.h"

namespace gpuload::nvdec {

constexpr unsigned kMostSurfaces = 32;
constexpr unsigned kDisplayDelay = 4;  // pictures in flight, which keep the engine busy
constexpr size_t kMostBytesAnEngine = size_t(384) << 20;

struct Decoder {
  Handle handle = nullptr;
  unsigned width = 0, height = 0, max_width = 0, max_height = 0, surfaces = 0;
};

// For one thread, with its context current and no frame mapped.
class Decoders {
 public:
  // It gives the whole coded picture, so nothing is scaled and the display area plays no part.
  const Decoder& ready_for(const Format& format);
  void drop_all();

 private:
  void drop(int codec);
  void create(const Format& format, Decoder wanted);

  std::map<int, Decoder> kept_;
  std::map<int, Limits> limits_;
};

}  // namespace gpuload::nvdec
