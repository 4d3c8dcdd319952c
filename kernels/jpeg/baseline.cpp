// Hands files to the tracks, and keeps the inner loop running on all that are busy.
#include "jpeg/baseline.h"

#include <memory>

#include "isa.h"
#include "jpeg/file_decoder.h"

namespace gpuload {
namespace {

class Decoder {
 public:
  Decoder() {
    for (int i = 0; i < kTracks; ++i) tracks_[i] = std::make_unique<Track>(shared_, i);
  }

  std::vector<std::optional<Picture>> decode(size_t count, const RequestOf& request_of,
                                             const JpegLoops& loops) {
    while (busy_) retire(0);  // left by an exception
    shared_.loops = &loops;
    std::vector<std::optional<Picture>> pictures(count);
    for (size_t next = 0; next < count || busy_;) {
      if (next < count && busy_ < kTracks) {
        const int i = busy_++;
        files_[i] = next++;
        const auto [arena, file, luma_only] = request_of(files_[i]);
        if (tracks_[i]->open(file, luma_only, *arena, cursors_[i]) != Track::kRunning) retire(i);
        continue;
      }
      const int i = loops.run_to_stop(shared_.space, cursors_, busy_);
      const Track::State state = tracks_[i]->resume(cursors_[i]);
      if (state == Track::kDone) pictures[files_[i]] = tracks_[i]->picture();
      if (state != Track::kRunning) retire(i);
    }
    return pictures;
  }

 private:
  // The busy tracks stay at the front.
  void retire(int i) {
    tracks_[i]->close();
    --busy_;
    std::swap(tracks_[i], tracks_[busy_]);
    cursors_[i] = cursors_[busy_];
    files_[i] = files_[busy_];
  }

  Shared shared_;
  std::unique_ptr<Track> tracks_[kTracks];
  Cursor cursors_[kTracks] = {};
  size_t files_[kTracks] = {};
  int busy_ = 0;
};

}  // namespace

std::vector<std::optional<Picture>> decode_baseline(size_t count, const RequestOf& request_of,
                                                    bool use_avx2) {
  static thread_local const auto decoder = std::make_unique<Decoder>();
  return decoder->decode(count, request_of, GPULOAD_BUILD_OF(kJpegLoops, use_avx2));
}

}  // namespace gpuload
