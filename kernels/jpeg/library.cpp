// Planes straight from libjpeg-turbo, with no upsampling, no colour conversion, and no inverse
// DCT outside the window.
#include "jpeg/jpeg.h"

#ifndef GPULOAD_LIBJPEG

namespace gpuload {
int decode_with_library(Arena&, Bytes, bool, int) { return -1; }
const char* jpeg_library() { return ""; }
}  // namespace gpuload

#else

#include <algorithm>
#include <csetjmp>
#include <cstdio>

// clang-format off
extern "C" {
#include <jpeglib.h>
#include <jerror.h>
#ifdef GPULOAD_JPEGINT
#include <jpegint.h>
#endif
}
// clang-format on

namespace gpuload {
namespace {

// A rectangle of whole iMCUs, the units in which libjpeg hands out raw rows.
struct Units {
  int x0 = 1 << 30, y0 = 1 << 30, x1 = 0, y1 = 0;
};

class Decoder {
 public:
  Decoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    jpeg_create_decompress(&info_);
  }
  ~Decoder() { jpeg_destroy_decompress(&info_); }

  // libjpeg reports errors by a long jump, so nothing below this call may own a resource.
  int decode(Arena& arena, Bytes file, bool luma_only, int shrink) {
    if (setjmp(escape_)) {
      char message[JMSG_LENGTH_MAX];
      errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message);
      throw JpegError(message);
    }
    jpeg_mem_src(&info_, file.data, file.size);
    jpeg_read_header(&info_, TRUE);
    if (info_.jpeg_color_space != JCS_YCbCr && info_.jpeg_color_space != JCS_GRAYSCALE) return -1;
    info_.raw_data_out = TRUE;
    info_.scale_num = 1;
    info_.scale_denom = shrink;
    jpeg_start_decompress(&info_);

    Picture picture =
        jpeg_picture(info_.image_width, info_.image_height, luma_only ? 1 : info_.num_components);
    Units units = fit_windows(picture, arena.region);
    crop_columns(units);
    read_planes(arena, picture, units);
    return arena.add(picture);
  }

 private:
  static void fail(j_common_ptr info) {
    std::longjmp(static_cast<Decoder*>(info->client_data)->escape_, 1);
  }

  // Most warnings mean that libjpeg is about to make pixels up.
  static void warn(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) fail(info);
  }

  // Samples along one block's side. When it shrinks a picture, libjpeg shrinks chroma less.
  int block_side(int p) const {
#if JPEG_LIB_VERSION >= 70
    return info_.comp_info[p].DCT_h_scaled_size;
#else
    return info_.comp_info[p].DCT_scaled_size;
#endif
  }

  int unit_width(int p) const { return info_.comp_info[p].h_samp_factor * block_side(p); }
  int unit_height(int p) const { return info_.comp_info[p].v_samp_factor * block_side(p); }

  Units fit_windows(Picture& picture, const Region& region) const {
    Units units;
    for (int p = 0; p < picture.plane_count; ++p) {
      const jpeg_component_info& component = info_.comp_info[p];
      Plane& plane = picture.planes[p];
      plane.step_x = float(info_.max_h_samp_factor * DCTSIZE) / unit_width(p);
      plane.step_y = float(info_.max_v_samp_factor * DCTSIZE) / unit_height(p);
      fit_window(plane, component.downsampled_width, component.downsampled_height, picture, region);
      units = {std::min(units.x0, plane.x0 / unit_width(p)),
               std::min(units.y0, plane.y0 / unit_height(p)),
               std::max(units.x1, (plane.x1 - 1) / unit_width(p) + 1),
               std::max(units.y1, (plane.y1 - 1) / unit_height(p) + 1)};
    }
    return units;
  }

  // jpeg_crop_scanline refuses raw output, so this sets the two fields that it would set. Where
  // that cannot be done, `units` is widened to whole rows.
  void crop_columns(Units& units) {
#ifdef GPULOAD_JPEGINT
    if (!jpeg_has_multiple_scans(&info_) &&
        (info_.num_components > 1 || info_.max_h_samp_factor == 1)) {
      info_.master->first_iMCU_col = units.x0;
      info_.master->last_iMCU_col = units.x1 - 1;
      return;
    }
#endif
    units.x0 = 0;
    units.x1 = (info_.image_width - 1) / (info_.max_h_samp_factor * DCTSIZE) + 1;
  }

  void read_planes(Arena& arena, Picture& picture, const Units& units) {
    Offset origins[3];
    for (int p = 0; p < picture.plane_count; ++p) {
      Plane& plane = picture.planes[p];
      plane.stride = (units.x1 - units.x0) * unit_width(p);
      origins[p] = arena.allocate(size_t(plane.stride) * (units.y1 - units.y0) * unit_height(p));
      plane.offset = origins[p] + Offset(plane.y0 - units.y0 * unit_height(p)) * plane.stride +
                     (plane.x0 - units.x0 * unit_width(p));
    }
    JSAMPROW rows[3][MAX_SAMP_FACTOR * DCTSIZE] = {};
    JSAMPARRAY planes[3] = {rows[0], rows[1], rows[2]};
    for (int unit = 0; unit < units.y1; ++unit) {
      for (int p = 0; p < info_.num_components; ++p) {
        const bool wanted = unit >= units.y0 && p < picture.plane_count;
        info_.comp_info[p].component_needed = wanted;
        for (int y = 0; wanted && y < unit_height(p); ++y)
          rows[p][y] = arena.at(origins[p]) +
                       Offset((unit - units.y0) * unit_height(p) + y) * picture.planes[p].stride;
      }
      jpeg_read_raw_data(&info_, planes, info_.max_v_samp_factor * DCTSIZE);
    }
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_;
};

}  // namespace

int decode_with_library(Arena& arena, Bytes file, bool luma_only, int shrink) {
  // A new decoder for each file: a reused one lends its tables to a file that lacks its own.
  return Decoder().decode(arena, file, luma_only, shrink);
}

#define GPULOAD_QUOTE(text) #text
#define GPULOAD_EXPAND(macro) GPULOAD_QUOTE(macro)
const char* jpeg_library() { return "libjpeg-turbo " GPULOAD_EXPAND(LIBJPEG_TURBO_VERSION); }

}  // namespace gpuload

#endif
