// What an engine is given, and what it answers. gpuload/_decode/video/coded.py makes the packets.
#pragma once

#include <string>
#include <vector>

#include "api.h"
#include "plan.h"

namespace gpuload::nvdec {

// `rank` is its place in display order, counted from its key frame. So 0 starts a new run.
// `picture` is where it goes, or -1 if it only serves as a reference.
struct Packet {
  int size, rank, picture;
};

struct Clip {
  int codec;
  int width, height;  // as stored
  bool transpose, mirror_x, mirror_y;
  std::string data;
  std::vector<Packet> packets;
  std::vector<Picture> pictures;
  Address plan;  // what the offsets of their planes count from
};

enum Outcome {
  kDecoded,
  kDoubtful,  // something in this clip; software is to judge it
  kUnfit,     // the engines do not take this kind of stream
  kBroken,    // they should, and did not
};

struct Setback {
  Outcome outcome;
  std::string cause;
};

inline void require(Result result, const char* call, Outcome otherwise) {
  if (result) throw Setback{otherwise, std::string(call) + " gave error " + std::to_string(result)};
}

#define NVDEC_CALL(otherwise, name, ...) require(api().name(__VA_ARGS__), #name, otherwise)

}  // namespace gpuload::nvdec
