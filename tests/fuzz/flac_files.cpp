// Mutated FLAC files through both builds of the decoder, which must agree.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "flac.h"
#include "flac_headers.h"
#include "flac_loops.h"
#include "fuzz.h"

namespace gpuload::fuzz {
namespace {

void mutate(Random& random, File& file) {
  const size_t at = random.below(random.one_in(4) ? 200 : file.size());
  if (at >= file.size()) return;
  const size_t end = std::min<size_t>(at + random.between(1, 300), file.size());
  if (random.one_in(8))
    file.resize(at + 1);
  else if (random.one_in(4))
    std::fill(&file[at], file.data() + end, 0);
  else
    file[at] = random.below(256);
}

// Checksums stop most damage before it is predicted, so the loops also get bytes of any kind.
void fuzz_subframe(Random& random) {
  const int size = random.between(1, 400), length = random.between(1, 64);
  File data(size + flac::kSlack);
  for (int i = 0, most = 1 << random.between(1, 8); i < size; ++i) data[i] = random.below(most);
  data[0] = random.below(128);
  std::vector<int32_t> storage((flac::kMostOrder + length) * flac::kFrames);
  int32_t* const rows = &storage[flac::kMostOrder * flac::kFrames];
  flac::Predictor predictor;
  const flac::Loops& loops = flac::portable::kLoops;
  const size_t used = loops.read_subframe(data.data(), size, length, predictor, rows);
  require(used <= size_t(size), "a subframe ends within its bytes");
  if (used) loops.predict(&predictor, 1, rows);
}

}  // namespace

void fuzz_flac(Random& random, const std::vector<File>& corpus, Tally& tally) {
  for (int i = 0; i < 20; ++i) fuzz_subframe(random);
  File file = corpus[random.below(corpus.size())];
  const flac::Stream stream = flac::parse_stream_header(file.data()).value();
  for (int changes = random.below(3); changes--;) mutate(random, file);
  const int descriptor = memfd_create("flac", 0);
  require(write(descriptor, file.data(), file.size()) == ssize_t(file.size()), "it is written");
  const int start = random.below(stream.samples), count = random.between(1, stream.samples - start);
  std::vector<int16_t> fast(count), portable(count);
  const bool taken = flac::read_samples(descriptor, stream.rate, start, count, fast.data(), true);
  const bool also =
      flac::read_samples(descriptor, stream.rate, start, count, portable.data(), false);
  close(descriptor);
  require(taken == also && fast == portable, "both builds give the same samples");
  tally.sounds += taken;
}

}  // namespace gpuload::fuzz
