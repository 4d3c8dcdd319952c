// Mutated JPEG files through the header parsers and every decoder, which must agree.
#include <algorithm>
#include <cstring>

#include "fuzz.h"
#include "isa.h"
#include "jpeg/frame.h"
#include "jpeg/jpeg.h"

namespace gpuload::fuzz {
namespace {

// The library allocates for whatever size a header claims, which would slow the rounds down.
constexpr int kMostPixels = 1 << 18;

Bytes bytes_of(const File& file) { return {file.data(), file.size()}; }

// Most changes to a header just end the parse, so the small segments that steer it get extra ones.
size_t choose_place(Random& random, const File& file) {
  constexpr Byte kMarkers[] = {0xc0, 0xc4, 0xda, 0xdb, 0xdd, 0xe1};
  const size_t anywhere = random.below(file.size());
  if (random.one_in(2)) return anywhere;
  const Byte marker[] = {0xff, kMarkers[random.below(sizeof kMarkers)]};
  const auto found = std::search(file.begin() + (random.one_in(2) ? 0 : anywhere / 4), file.end(),
                                 marker, marker + 2);
  const size_t near = found - file.begin() + random.below(random.one_in(2) ? 20 : 70);
  return near < file.size() ? near : anywhere;
}

void mutate(Random& random, File& file, const File& donor) {
  constexpr Byte kTelling[] = {0, 1, 2, 3, 0x0f, 0x11, 0x12, 0x22, 0x41, 0xd0, 0xd9, 0xf0, 0xff};
  const auto at = file.begin() + choose_place(random, file);
  const int span = std::min<int>(random.between(1, 64), file.end() - at);
  switch (random.below(10)) {
    case 0:
      file.erase(at, at + span);
      break;
    case 1: {
      const auto from = donor.begin() + random.below(donor.size());
      file.insert(at, from, from + std::min<int>(span, donor.end() - from));
      break;
    }
    case 2:
      std::fill_n(at, span, Byte(random.one_in(2) ? random.below(256) : 0));
      break;
    case 3:
      file.erase(at, file.end());
      if (!random.one_in(4)) file.insert(file.end(), {0xff, 0xd9});
      break;
    case 4:
    case 5:
      *at = kTelling[random.below(sizeof kTelling)];
      break;
    default:
      *at ^= 1 << random.below(8);
  }
}

File make_file(Random& random, const std::vector<File>& corpus) {
  File file = corpus[random.below(corpus.size())];
  for (int changes = random.below(4); changes-- && !file.empty();)
    mutate(random, file, corpus[random.below(corpus.size())]);
  return File(file.begin(), file.end());  // no spare capacity to hide a stray read
}

bool same_pixels(Arena& arena, int index, int other_index) {
  const Picture &picture = arena.pictures[index], &other = arena.pictures[other_index];
  if (picture.width != other.width || picture.height != other.height ||
      picture.plane_count != other.plane_count)
    return false;
  for (int p = 0; p < picture.plane_count; ++p) {
    const Plane &a = picture.planes[p], &b = other.planes[p];
    if (a.x0 != b.x0 || a.x1 != b.x1 || a.y0 != b.y0 || a.y1 != b.y1 || a.step_x != b.step_x ||
        a.step_y != b.step_y)
      return false;
    for (int y = 0; y < a.y1 - a.y0; ++y) {
      const Offset row = a.offset + y * a.stride;
      if (size_t(row + a.x1 - a.x0) > arena.size() ||
          std::memcmp(arena.at(row), arena.at(b.offset + y * b.stride), a.x1 - a.x0))
        return false;
    }
  }
  return true;
}

// Each file in an arena of its own. `own` says which the decoder takes when it is not deferred.
void fuzz_deferred(const std::vector<File>& files, Region region, bool luma_only,
                   const std::vector<int>& own) {
  std::vector<Arena> arenas(files.size());
  std::vector<Arena*> waiting;
  std::vector<bool> expected;
  for (size_t i = 0; i < files.size(); ++i) {
    Frame frame;
    if (best_isa() == kPortable || !parse_frame(bytes_of(files[i]), frame) ||
        Offset(frame.width) * frame.height > kMostPixels)
      continue;
    arenas[i].region = region;
    arenas[i].may_defer = true;
    try {
      add_jpegs(arenas[i], 1, [&](size_t) { return bytes_of(files[i]); }, luma_only);
    } catch (const JpegError&) {
    }
    if (arenas[i].deferred.file.empty()) continue;
    waiting.push_back(&arenas[i]);
    expected.push_back(own[i] >= 0);
  }
  require(decode_deferred(waiting) == expected, "deferring changes no verdict");
}

}  // namespace

void fuzz_jpeg(Random& random, const std::vector<File>& corpus, Tally& tally) {
  std::vector<File> files(random.between(1, 7));
  for (File& file : files) file = make_file(random, corpus);
  Arena arena;
  if (random.one_in(2)) {
    const double left = random.real(-0.1f, 1), top = random.real(-0.1f, 1);
    arena.region = {left, top, left + random.real(0, 1), top + random.real(0, 1)};
  }
  const bool luma_only = random.one_in(4);
  const auto decode = [&](size_t first, size_t count, JpegDecoder decoder) {
    const auto file_of = [&](size_t i) { return bytes_of(files[first + i]); };
    return add_jpegs(arena, count, file_of, luma_only, decoder);
  };
  const std::vector<int> own =
      decode(0, files.size(), random.one_in(2) ? JpegDecoder::kOwn : JpegDecoder::kOwnAvx2);
  const std::vector<int> portable = decode(0, files.size(), JpegDecoder::kOwnPortable);
  fuzz_deferred(files, arena.region, luma_only, own);

  for (size_t i = 0; i < files.size(); ++i) {
    const bool taken = own[i] >= 0;
    require(taken == (portable[i] >= 0), "both builds take the same files");
    require(!taken || same_pixels(arena, own[i], portable[i]), "both builds give the same pixels");
    ++(taken ? tally.taken : tally.handed_on);

    JpegHeader header;
    parse_jpeg_header(bytes_of(files[i]), header);
    if (!*jpeg_library() || (!taken && Offset(header.width) * header.height > kMostPixels))
      continue;
    int theirs = -1;
    try {
      theirs = decode(i, 1, JpegDecoder::kLibrary)[0];
    } catch (const JpegError&) {
      ++tally.damaged;
    }
    try {
      const auto file_of = [&](size_t) { return bytes_of(files[i]); };
      if (random.one_in(2))
        add_jpegs(arena, 1, file_of, luma_only, JpegDecoder::kAuto, random.between(1, 40));
    } catch (const JpegError&) {
      // A shrunk crop has a wider margin, which may reach damage that the full-size one does not.
      require(!taken || arena.region.bottom < 1, "the library shrinks every file that we take");
    }
    require(!taken || theirs >= 0, "the library takes every file that we take");
    require(!taken || same_pixels(arena, own[i], theirs), "the library gives the same pixels");
  }
}

}  // namespace gpuload::fuzz
