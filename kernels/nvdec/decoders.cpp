#include "decoders.h"

#include <algorithm>

namespace gpuload::nvdec {
namespace {

constexpr unsigned kOutputSurfaces = 2;
constexpr unsigned kLeastSurfaces = 12;  // enough for most streams, so that few force a new decoder

size_t bytes_of(const Decoder& decoder) {
  return size_t(decoder.max_width) * decoder.max_height * 3 / 2 *
         (decoder.surfaces + kOutputSurfaces);
}

bool is_within(const Decoder& decoder, const Limits& limits) {
  const unsigned width = decoder.max_width, height = decoder.max_height;
  return limits.supported && decoder.width >= limits.min_width && width <= limits.max_width &&
         decoder.height >= limits.min_height && height <= limits.max_height &&
         (width + 15) / 16 * ((height + 15) / 16) <= limits.max_macroblocks &&
         decoder.surfaces <= kMostSurfaces && bytes_of(decoder) <= kMostBytesAnEngine;
}

bool resize(Decoder& decoder, unsigned width, unsigned height) {
  if (decoder.width == width && decoder.height == height) return true;
  NewSize size = {width, height, width, height, decoder.surfaces};
  size.source = {0, 0, short(width), short(height)};
  if (api().cuvidReconfigureDecoder(decoder.handle, &size)) return false;
  decoder.width = width, decoder.height = height;
  return true;
}

}  // namespace

const Decoder& Decoders::ready_for(const Format& format) {
  if (!limits_.count(format.codec)) limits_[format.codec] = limits_for(format.codec);
  const Limits& limits = limits_[format.codec];
  const unsigned width = format.coded_width, height = format.coded_height;
  const unsigned surfaces = format.least_surfaces + kDisplayDelay;
  const Decoder least = {nullptr, width, height, width, height, surfaces};
  if (!is_within(least, limits)) throw Setback{kUnfit, "it is outside the GPU's limits"};

  Decoder& kept = kept_[format.codec];
  if (width <= kept.max_width && height <= kept.max_height && surfaces <= kept.surfaces &&
      resize(kept, width, height))
    return kept;
  Decoder grown = least;
  grown.max_width = std::max(width, kept.max_width);
  grown.max_height = std::max(height, kept.max_height);
  grown.surfaces = std::max({surfaces, kept.surfaces, kLeastSurfaces});
  create(format, is_within(grown, limits) ? grown : least);
  return kept;
}

void Decoders::create(const Format& format, Decoder wanted) {
  drop(format.codec);
  size_t total = bytes_of(wanted);
  for (const auto& [codec, other] : kept_) {
    if (total + bytes_of(other) > kMostBytesAnEngine) drop(codec);
    total += bytes_of(other);
  }
  NewDecoder info = {wanted.width, wanted.height, wanted.surfaces, format.codec, kChroma420};
  info.flags = kPreferEngines;
  info.max_width = wanted.max_width, info.max_height = wanted.max_height;
  info.source = {0, 0, short(wanted.width), short(wanted.height)};
  info.output_format = kNv12, info.deinterlace = kWeave;
  info.target_width = wanted.width, info.target_height = wanted.height;
  info.output_surfaces = kOutputSurfaces;
  NVDEC_CALL(kBroken, cuvidCreateDecoder, &wanted.handle, &info);
  kept_[format.codec] = wanted;
}

void Decoders::drop_all() {
  for (const auto& [codec, _] : kept_) drop(codec);
}

void Decoders::drop(int codec) {
  Decoder& decoder = kept_[codec];
  if (decoder.handle) api().cuvidDestroyDecoder(decoder.handle);
  decoder = {};
}

}  // namespace gpuload::nvdec
