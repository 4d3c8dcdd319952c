#include "session.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>

namespace gpuload::nvdec {
namespace {

constexpr unsigned kNonBlocking = 1, kSleepsAndIsUntimed = 3;
constexpr unsigned kUnpackThreads = 256, kUnpackRows = 4;  // as in cuda/unpack.h
constexpr auto kPollPause = std::chrono::microseconds(100);

void doubt_unless(bool expected, const char* cause) {
  if (!expected) throw Setback{kDoubtful, cause};
}

bool differ(const Format& a, const Format& b) {
  return a.coded_width != b.coded_width || a.coded_height != b.coded_height ||
         a.shown.left != b.shown.left || a.shown.top != b.shown.top ||
         a.least_surfaces != b.least_surfaces;
}

}  // namespace

Setback Session::decode(const Clip& clip) {
  clip_ = &clip;
  try {
    if (!event_) start();
    const char* data = clip.data.data();
    const Packet *first = clip.packets.data(), *end = first + clip.packets.size();
    while (first < end) {
      const Packet* next = std::find_if(first + 1, end, [](Packet each) { return !each.rank; });
      decode_run(first, next, data);
      first = next;
    }
  } catch (const Setback& setback) {
    return setback;
  }
  return {kDecoded, ""};
}

void Session::start() {
  NVDEC_CALL(kBroken, cuCtxSetCurrent, context_);
  if (!stream_) NVDEC_CALL(kBroken, cuStreamCreate, &stream_, kNonBlocking);
  NVDEC_CALL(kBroken, cuEventCreate, &event_, kSleepsAndIsUntimed);
}

void Session::decode_run(const Packet* first, const Packet* end, const char*& data) {
  const int count = end - first;
  packets_ = first;
  picture_by_rank_.assign(count, -1);
  for (const Packet* packet = first; packet < end; ++packet) {
    doubt_unless(packet->rank < count, "a packet has no place in the display order");
    picture_by_rank_[packet->rank] = packet->picture;
  }
  decoded_ = shown_ = 0;
  std::fill_n(rank_in_surface_, kMostSurfaces, -1);
  decoder_ = nullptr;
  setback_.reset();

  NewParser info = {clip_->codec, 1};  // `on_format` gives the real number of surfaces
  info.display_delay = kDisplayDelay;
  info.user = this;
  info.on_format = guarded<&Session::on_format>;
  info.on_decode = guarded<&Session::on_decode>;
  info.on_display = guarded<&Session::on_display>;
  Handle parser;
  NVDEC_CALL(kBroken, cuvidCreateVideoParser, &parser, &info);
  // A VP9 packet may hold several pictures, of which the flag would keep only the first.
  const unsigned long flags = clip_->codec == kVp9 ? 0 : kEndOfPicture;
  for (const Packet* packet = first; packet < end; data += packet++->size)
    feed(parser, {flags, (unsigned long)packet->size, data});
  feed(parser, {kEndOfStream});
  api().cuvidDestroyVideoParser(parser);
  finish_writing();

  if (setback_) throw *setback_;
  doubt_unless(shown_ == count && (decoded_ == count || clip_->codec == kVp9),
               "it gave fewer pictures than it has packets");
}

void Session::feed(Handle parser, ParserInput input) {
  if (!setback_ && api().cuvidParseVideoData(parser, &input) && !setback_)
    setback_ = {kDoubtful, "the parser refused a packet"};
}

void Session::finish_writing() {
  NVDEC_CALL(kBroken, cuEventRecord, event_, stream_);
  NVDEC_CALL(kBroken, cuEventSynchronize, event_);
}

template <auto step, class Argument>
int Session::guarded(void* user, Argument* argument) {
  Session& session = *static_cast<Session*>(user);
  try {
    return session.setback_ ? 0 : (session.*step)(argument);
  } catch (const Setback& setback) {
    session.setback_ = setback;
  } catch (const std::exception& error) {
    session.setback_ = {kBroken, error.what()};
  }
  return 0;
}

int Session::on_format(Format* format) {
  if (!format->progressive || format->chroma != kChroma420 || format->extra_luma_bits ||
      format->extra_chroma_bits)
    throw Setback{kUnfit, "it is not progressive 8-bit 4:2:0"};
  const auto [left, top, right, bottom] = format->shown;
  doubt_unless(format->codec == clip_->codec && !(decoded_ && differ(*format, format_)),
               "its format changes");
  doubt_unless(right - left == clip_->width && bottom - top == clip_->height &&
                   (left | top) >= 0 && (left | top | format->coded_height) % 2 == 0 &&
                   unsigned(right) <= format->coded_width &&
                   unsigned(bottom) <= format->coded_height,
               "its size is not that which software found");
  const Decoder& decoder = decoders_.ready_for(*format);
  format_ = *format;
  decoder_ = decoder.handle;
  return decoder.surfaces;
}

// A VP9 packet may also hold a hidden picture, or show an old one, but its order never changes. In
// the other codecs the nth picture is the nth packet, so the parser's timestamps are not needed.
int Session::on_decode(CodedPicture* picture) {
  doubt_unless(decoder_ && unsigned(picture->surface) < kMostSurfaces, "a picture came unasked");
  if (clip_->codec != kVp9) {
    doubt_unless(!picture->is_field && decoded_ < int(picture_by_rank_.size()),
                 "it gave more pictures than it has packets");
  }
  rank_in_surface_[picture->surface] = clip_->codec == kVp9 ? 0 : packets_[decoded_].rank;
  ++decoded_;
  NVDEC_CALL(kDoubtful, cuvidDecodePicture, decoder_, picture);
  return 1;
}

int Session::on_display(ShownPicture* shown) {
  if (!shown) return 1;
  doubt_unless(decoder_ && unsigned(shown->surface) < kMostSurfaces &&
                   shown_ < int(picture_by_rank_.size()) && rank_in_surface_[shown->surface] >= 0,
               "a picture was shown that had not been decoded");
  doubt_unless(clip_->codec == kVp9 || rank_in_surface_[shown->surface] == shown_,
               "its pictures are not in the order of their timestamps");
  check_status(shown->surface);
  const int wanted = picture_by_rank_[shown_++];
  if (wanted < 0) return 1;

  Mapping mapping = {1, 0, shown->top_field_first, shown->repeat_first_field < 0};
  mapping.stream = stream_;
  Address frame;
  unsigned pitch;
  NVDEC_CALL(kDoubtful, cuvidMapVideoFrame64, decoder_, shown->surface, &frame, &pitch, &mapping);
  // The next mapping is queued on the same stream, so it cannot overtake the kernels.
  const auto unmap = [&](Address* mapped) { api().cuvidUnmapVideoFrame64(decoder_, *mapped); };
  const std::unique_ptr<Address, decltype(unmap)> mapped(&frame, unmap);
  const Address corner = frame + format_.shown.left, top = format_.shown.top;
  unpack(clip_->pictures[wanted], 0, corner + top * pitch, pitch);
  unpack(clip_->pictures[wanted], 1, corner + (format_.coded_height + top / 2) * pitch, pitch);
  return 1;
}

// Of every picture, since damage in a reference spoils those that are wanted. The driver keeps no
// status for VP9. A wait that never ends is a hang, which the loader process is watching for.
void Session::check_status(int surface) {
  for (;; std::this_thread::sleep_for(kPollPause)) {
    PictureStatus status = {};
    const Result result = api().cuvidGetDecodeStatus(decoder_, surface, &status);
    if (result == kNotSupported && clip_->codec == kVp9) return;
    require(result, "cuvidGetDecodeStatus", kBroken);
    if (status.status == kInProgress) continue;
    doubt_unless(status.status == kSuccess || (!status.status && clip_->codec == kVp9),
                 "a picture has errors");
    return;
  }
}

// Plane 0 is luma. Plane 1 stands for both chroma planes, whose bytes alternate in the source.
// `corner` is the source's first shown sample, and the plane's window is of the upright picture.
void Session::unpack(const Picture& picture, int p, Address corner, Offset pitch) {
  const Plane& plane = picture.planes[p];
  int columns = clip_->width >> p, rows = clip_->height >> p;
  Offset step_x = 1 + p, step_y = pitch;
  if (clip_->transpose) std::swap(step_x, step_y), std::swap(columns, rows);
  doubt_unless(plane.x1 <= columns && plane.y1 <= rows, "it is smaller than its plan");
  if (clip_->mirror_x) corner += (columns - 1) * step_x, step_x = -step_x;
  if (clip_->mirror_y) corner += (rows - 1) * step_y, step_y = -step_y;

  Address from = corner + plane.x0 * step_x + plane.y0 * step_y, to = clip_->plan + plane.offset;
  Offset next_plane = picture.planes[2].offset - picture.planes[1].offset;
  int stride = plane.stride, width = plane.x1 - plane.x0, height = plane.y1 - plane.y0;
  void* arguments[] = {&from, &step_x, &step_y, &to, &next_plane, &stride, &width, &height};
  NVDEC_CALL(kBroken, cuLaunchKernel, unpack_, (height + kUnpackRows - 1) / kUnpackRows, 1 + p, 1,
             kUnpackThreads, 1, 1, 0, stream_, arguments, nullptr);
}

}  // namespace gpuload::nvdec
