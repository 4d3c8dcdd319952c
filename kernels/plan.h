// The description of one sample's pixel work. It drives the SIMD kernel, the CUDA kernel and the
// NumPy reference in the tests.
//
// A plan is one block of bytes with no pointer in it, so it can be uploaded as it is:
//
//   | Header | uint8 planes ... | Picture[] | View[] | Job[] |
//
// NVRTC has no standard headers, so this file uses built-in types only.
//
// gpuload/_plan/records.py makes its NumPy dtypes from this text. So keep to one declaration a
// line, and leave the compiler nothing to pad. A line marked "as `name`" is one array there.
#pragma once

namespace gpuload {

using Byte = unsigned char;
using Offset = long long;

// The stored window [x0, x1) x [y0, y1) of one channel. Sample (x, y) covers the picture from
// (left + x * step_x, top + y * step_y), which expresses subsampling and chroma siting.
struct Plane {
  Offset offset;  // of sample (x0, y0)
  int stride;
  int x0, y0, x1, y1;               // as `window`
  float left, top, step_x, step_y;  // as `siting`
  int unused;
};

struct Picture {
  Plane planes[3];
  int plane_count;    // 1 or 3
  int width, height;  // as `size`
  int cached;         // offsets count from the cache, not from the plan
  float to_rgb[12];   // 3 x 4, from plane samples to levels 0..255
};

enum StepKind { kAffine, kHue, kFillInside, kFillOutside };

// One change of colour. kAffine: `values` is a 3 x 4 matrix, and `amount` times the picture's
// mean grey is added. kHue: `amount` is the turn. Fills: `values` starts with the colour, and
// `amount` is the deviation of the noise on it.
struct Step {
  int kind;
  int clamp;
  float values[12];
  float amount;
  unsigned seed;
  int x0, y0, x1, y1;  // as `rectangle`
};

enum Dtype { kFloat32, kFloat16, kBfloat16, kUint8 };
constexpr int kMaxSteps = 12;

// What every picture of a clip shares: the box, the colour steps and the form of the output.
struct View {
  Offset stride_c, stride_y, stride_x;  // as `strides`, in elements
  float left, top, width, height;       // as `box`, within the frame
  int frame_width, frame_height;        // as `frame_size`
  int out_width, out_height;            // as `out_size`
  int flip;
  int channels;  // 1 or 3
  int dtype;
  int step_count;
  int mean_step;            // the step that needs the mean grey of its input, or -1
  int tile;                 // which shape of tile the CUDA kernel uses; see cuda/tile.h
  float scale[3], bias[3];  // applied last
  Step steps[kMaxSteps];    // must stay last: Python packs what comes before on its own
};

// One output picture.
struct Job {
  Offset out;  // in bytes from the start of the batch
  int picture, view;
  int invert;  // level -> 255 - level, for flipped flow x
  float mean;  // scratch for the CUDA kernels
};

struct Header {
  Offset pictures, views, jobs;
  int picture_count, job_count;
};

}  // namespace gpuload
