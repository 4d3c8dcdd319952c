// The memory in which a worker builds one sample's plan. It is reused, and only ever grows.
//
// An arena belongs to one thread. It starts with room for the plan's Header, every allocation is
// aligned to a cache line, and kReadSlack readable bytes always follow the last. Old bytes are not
// wiped, so only what lies within a plane's window has a meaning.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

#include "plan.h"

namespace gpuload {

constexpr int kMaxSide = 16384;

// The part of every picture that the resample will read, in fractions of the picture.
struct Region {
  double left = 0, top = 0, right = 1, bottom = 1;
  int reach = 1;  // in samples of each plane, beyond that
};

// A whole decoded plane that lies elsewhere, with strides in bytes of either sign.
struct PlaneSource {
  const Byte* samples;
  Offset stride_y, stride_x;
  int width, height;
  float left, top, step_x, step_y;
};

// Sets the window of `plane`, of width x height samples, to what `region` needs of it.
void fit_window(Plane& plane, int width, int height, const Picture& picture, const Region& region);

// A JPEG whose picture has its index, and no planes yet.
struct DeferredJpeg {
  std::vector<Byte> file;  // empty if there is none
  bool luma_only = false;
  int picture = 0;
};

class Arena {
 public:
  Arena() { clear(); }
  void clear();

  // Reserves aligned bytes. It may move the arena, so hold offsets across calls, not pointers.
  Offset allocate(size_t bytes);
  Byte* at(Offset offset) { return base_ + offset; }
  size_t size() const { return used_; }

  int add(const Picture& picture);
  // Copies what `region` needs of the planes. Without `copy` it only makes room for that.
  int add_planes(const PlaneSource* planes, int count, int width, int height, const float* to_rgb,
                 bool copy = true);
  // As add_planes, for one plane of `memory`. With `may_borrow`, it is mostly left where it lies.
  int borrow_plane(const PlaneSource& plane, const float* to_rgb, const Byte* memory, size_t bytes);
  // Appends the tables and writes the header: the arena then holds a complete plan.
  void seal(const View* views, size_t view_count, const Job* jobs, size_t job_count);

  Region region;
  std::vector<Picture> pictures;
  bool may_defer = false;  // see decode_deferred in jpeg/jpeg.h
  DeferredJpeg deferred;
  // For a plan that is rendered here, with no cache: `borrowed` stands in for that.
  bool may_borrow = false;
  const Byte* borrowed = nullptr;

 private:
  struct Free {
    void operator()(Byte* bytes) const { std::free(bytes); }
  };

  Offset append(const void* data, size_t bytes);
  void grow(size_t capacity);

  std::unique_ptr<Byte, Free> storage_;
  size_t capacity_ = 0;
  Byte* base_ = nullptr;
  size_t used_ = 0;
};

}  // namespace gpuload
