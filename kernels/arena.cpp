#include "arena.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>

#include "render/fused.h"

namespace gpuload {
namespace {

constexpr size_t kAlign = 64;

size_t align_up(size_t value) { return (value + kAlign - 1) & ~(kAlign - 1); }

// The filter reaches some samples to each side, however small the region's own margin is.
void fit_axis(double from, double to, int reach, int count, int& first, int& end) {
  first = int(std::clamp(std::floor(from) - reach, 0.0, count - 1.0));
  end = int(std::clamp(std::ceil(to) + reach, first + 1.0, double(count)));
}

Picture empty_picture(int plane_count, int width, int height, const float* to_rgb) {
  if (width < 1 || height < 1 || width > kMaxSide || height > kMaxSide)
    throw std::invalid_argument("a picture of " + std::to_string(width) + "x" +
                                std::to_string(height) + " is outside the limit of 1 to " +
                                std::to_string(kMaxSide) + " pixels a side");
  Picture picture = {{}, plane_count, width, height, 0, {}};
  std::copy_n(to_rgb, 12, picture.to_rgb);
  return picture;
}

Plane window_of(const PlaneSource& source, const Picture& picture, const Region& region) {
  Plane plane = {0, 0, 0, 0, 0, 0, source.left, source.top, source.step_x, source.step_y, 0};
  fit_window(plane, source.width, source.height, picture, region);
  return plane;
}

// Rows that are wanted nearly whole keep their stride, since one long copy is the quicker.
int kept_stride(const PlaneSource& source, int width) {
  const bool packed = source.stride_x == 1 && source.stride_y == source.width;
  return packed && width >= source.width - source.width / 16 ? source.width : width;
}

void copy_window(const PlaneSource& source, const Plane& plane, Byte* to) {
  const int width = plane.x1 - plane.x0, height = plane.y1 - plane.y0;
  const Byte* from = source.samples + plane.y0 * source.stride_y + plane.x0 * source.stride_x;
  if (source.stride_x == 1 && source.stride_y == plane.stride) {
    std::memcpy(to, from, size_t(height - 1) * plane.stride + width);
    return;
  }
  for (int y = 0; y < height; ++y, from += source.stride_y, to += plane.stride) {
    if (source.stride_x == 1)
      std::memcpy(to, from, width);
    else
      for (int x = 0; x < width; ++x) to[x] = from[x * source.stride_x];
  }
}

}  // namespace

void fit_window(Plane& plane, int width, int height, const Picture& picture, const Region& region) {
  fit_axis((region.left * picture.width - plane.left) / plane.step_x,
           (region.right * picture.width - plane.left) / plane.step_x, region.reach, width,
           plane.x0, plane.x1);
  fit_axis((region.top * picture.height - plane.top) / plane.step_y,
           (region.bottom * picture.height - plane.top) / plane.step_y, region.reach, height,
           plane.y0, plane.y1);
}

void Arena::clear() {
  used_ = 0;
  region = {};
  pictures.clear();
  deferred.file.clear();
  borrowed = nullptr;
  std::memset(at(allocate(sizeof(Header))), 0, sizeof(Header));
}

// For a large block, realloc moves pages and copies none, and the spare room is never touched. So
// a clip of large frames costs their size, and not that of an old and a new arena together.
void Arena::grow(size_t capacity) {
  const size_t old_lead = base_ - storage_.get();
  Byte* larger = static_cast<Byte*>(std::realloc(storage_.get(), capacity + kAlign));
  if (!larger) throw std::bad_alloc();
  storage_.release();
  storage_.reset(larger);
  capacity_ = capacity;
  base_ = reinterpret_cast<Byte*>(align_up(reinterpret_cast<uintptr_t>(larger)));
  if (base_ != larger + old_lead) std::memmove(base_, larger + old_lead, used_);
}

Offset Arena::allocate(size_t bytes) {
  const size_t start = used_, end = align_up(start + bytes);
  if (end + kReadSlack > capacity_) grow(end + end / 2 + kReadSlack);
  used_ = end;
  return start;
}

int Arena::add(const Picture& picture) {
  pictures.push_back(picture);
  return int(pictures.size()) - 1;
}

int Arena::add_planes(const PlaneSource* planes, int count, int width, int height,
                      const float* to_rgb, bool copy) {
  Picture picture = empty_picture(count, width, height, to_rgb);
  for (int p = 0; p < count; ++p) {
    const PlaneSource& source = planes[p];
    Plane& plane = picture.planes[p] = window_of(source, picture, region);
    plane.stride = kept_stride(source, plane.x1 - plane.x0);
    plane.offset = allocate(size_t(plane.stride) * (plane.y1 - plane.y0));
    if (copy) copy_window(source, plane, at(plane.offset));
  }
  return add(picture);
}

int Arena::borrow_plane(const PlaneSource& source, const float* to_rgb, const Byte* memory,
                        size_t bytes) {
  const int width = source.width, height = source.height;
  const Offset start = source.samples - memory;
  if (!may_borrow || (borrowed && borrowed != memory) || source.stride_x != 1 ||
      source.stride_y != width || start < 0 ||
      start + Offset(width) * height + kReadSlack > Offset(bytes))
    return add_planes(&source, 1, width, height, to_rgb);
  borrowed = memory;
  Picture picture = empty_picture(1, width, height, to_rgb);
  Plane& plane = picture.planes[0] = window_of(source, picture, region);
  picture.cached = true;
  plane.stride = width;
  plane.offset = start + Offset(plane.y0) * width + plane.x0;
  return add(picture);
}

Offset Arena::append(const void* data, size_t bytes) {
  const Offset offset = allocate(bytes);
  if (bytes) std::memcpy(at(offset), data, bytes);
  return offset;
}

void Arena::seal(const View* views, size_t view_count, const Job* jobs, size_t job_count) {
  if (!deferred.file.empty()) throw std::logic_error("a JPEG of the plan is not decoded yet");
  for (const Job* job = jobs; job < jobs + job_count; ++job)
    if (size_t(job->picture) >= pictures.size() || size_t(job->view) >= view_count)
      throw std::out_of_range("a job names a picture or a view that the plan does not have");
  const Header header = {append(pictures.data(), pictures.size() * sizeof(Picture)),
                         append(views, view_count * sizeof(View)),
                         append(jobs, job_count * sizeof(Job)), int(pictures.size()),
                         int(job_count)};
  std::memcpy(at(0), &header, sizeof header);
}

}  // namespace gpuload
