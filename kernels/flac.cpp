#include "flac.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "flac_headers.h"
#include "flac_loops.h"
#include "isa.h"

namespace gpuload::flac {
namespace {

// The part of a file that was last read.
class Window {
 public:
  explicit Window(int descriptor) : descriptor_(descriptor) {}

  // Fewer than `count` at the end of the file, or after an error. `ahead` more will be wanted soon.
  // kSlack bytes after them may be read.
  Bytes at(Offset offset, size_t count, size_t ahead = 0) {
    static thread_local std::vector<Byte> buffer;
    if (offset < start_ || offset + Offset(count) > start_ + asked_) {
      start_ = offset;
      asked_ = count + ahead;
      buffer.resize(std::max<size_t>(buffer.size(), asked_ + kSlack));
      got_ = std::max<Offset>(pread(descriptor_, buffer.data(), asked_, offset), 0);
      std::fill_n(&buffer[got_], kSlack, 0);
    }
    const Offset skipped = std::min(offset - start_, got_);
    return {&buffer[skipped], std::min<size_t>(got_ - skipped, count)};
  }

 private:
  const int descriptor_;
  Offset start_ = 0, asked_ = 0, got_ = 0;
};

class Decoder {
 public:
  Decoder(Window& file, const Stream& stream, const Loops& loops)
      : file_(file), stream_(stream), loops_(loops), frame_bytes_(3 * stream.most_length + 256) {}

  // Moves to a frame a little before sample `start`. A wrong guess only makes `read` fail.
  bool seek(int64_t start, Offset file_bytes) {
    if (!skip_metadata()) return false;
    const auto first = parse_frame_header(file_.at(offset_, kMostFrameHeaderBytes).data, stream_);
    if (!first || first->first != 0) return false;
    for (Offset end = file_bytes; start - next_ >= stream_.most_length && end - offset_ > 1;) {
      const Offset middle = offset_ + (end - offset_) / 2;
      if (!move_up(middle, start)) end = middle;
    }
    return true;
  }

  bool read(int64_t start, int64_t stop, int16_t* out) {
    static thread_local std::vector<int32_t> storage;
    storage.resize(std::max<size_t>(storage.size(), (kMostOrder + stream_.most_length) * kFrames));
    int32_t* const rows = &storage[kMostOrder * kFrames];
    while (next_ < stop) {
      Predictor predictors[kFrames];
      int64_t first = next_;
      int count = 0;
      for (; count < kFrames && next_ < stop; ++count)
        if (!read_frame(predictors[count], rows + count, stop)) return false;
      if (!loops_.predict(predictors, count, rows)) return false;
      for (int f = 0; f < count; first += predictors[f++].length) {
        const int64_t end = std::min(first + predictors[f].length, stop);
        const int scale = 1 << predictors[f].wasted_bits;
        for (int64_t i = std::max(first, start); i < end; ++i)
          out[i - start] = int16_t(rows[(i - first) * kFrames + f] * scale);
      }
    }
    return true;
  }

 private:
  static constexpr int kMostBlocks = 1024;
  static constexpr int64_t kMostAhead = 1 << 17;

  bool skip_metadata() {
    offset_ = 4;
    for (int block = 0; block < kMostBlocks; ++block) {
      const auto [header, size] = file_.at(offset_, 4, 256);
      if (size < 4) break;
      offset_ += 4 + (header[1] << 16 | header[2] << 8 | header[3]);
      if (header[0] >> 7) return true;
    }
    return false;
  }

  // To the first frame from `offset` on, unless that begins after sample `start`.
  bool move_up(Offset offset, int64_t start) {
    const auto [data, size] = file_.at(offset, frame_bytes_);
    for (size_t at = 0; at + kMostFrameHeaderBytes <= size; ++at) {
      if (data[at] != 0xff) continue;
      if (const auto header = parse_frame_header(data + at, stream_)) {
        if (header->first > start) return false;
        offset_ = offset + at;
        next_ = header->first;
        return true;
      }
    }
    return false;
  }

  bool read_frame(Predictor& predictor, int32_t* column, int64_t stop) {
    const auto [data, size] = file_.at(offset_, frame_bytes_, std::min(stop - next_, kMostAhead));
    const auto header = parse_frame_header(data, stream_);
    if (!header || header->first != next_ || size_t(header->bytes) >= size) return false;
    const size_t body = loops_.read_subframe(data + header->bytes, size - header->bytes,
                                             header->length, predictor, column);
    const size_t whole = header->bytes + body + sizeof(uint16_t);
    if (!body || whole > size || !has_right_checksum(data, whole)) return false;
    offset_ += whole;
    next_ += header->length;
    return true;
  }

  Window& file_;
  const Stream stream_;
  const Loops& loops_;
  const size_t frame_bytes_;  // no encoder takes more than for the plain samples
  Offset offset_ = 0;         // of the next frame
  int64_t next_ = 0;          // its first sample
};

}  // namespace

bool read_samples(int descriptor, int rate, int64_t start, int64_t count, int16_t* out,
                  bool use_avx2) {
  struct stat status;
  if (fstat(descriptor, &status)) return false;
  Window file(descriptor);
  const auto stream = parse_stream_header(file.at(0, kStreamHeaderBytes, 256).data);
  if (!stream || stream->rate != rate || start < 0 || count > stream->samples - start) return false;
  Decoder decoder(file, *stream, GPULOAD_BUILD_OF(kLoops, use_avx2));
  return decoder.seek(start, status.st_size) && decoder.read(start, start + count, out);
}

}  // namespace gpuload::flac
