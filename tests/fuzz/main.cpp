// Usage: fuzz FIRST_SEED ROUNDS JPEG...
#include <sanitizer/common_interface_defs.h>

#include <cstdio>
#include <cstdlib>

#include "fuzz.h"
#include "jpeg/file_reader.h"

using namespace gpuload;
using namespace gpuload::fuzz;

static long seed;

static void report_seed() { std::fprintf(stderr, "failed at seed %ld\n", seed); }

int main(int count, char** arguments) {
  if (count < 4) return 2;
  std::vector<File> jpegs;
  FileReader reader;
  for (int i = 3; i < count; ++i) {
    const Bytes file = reader.read(arguments[i]);
    jpegs.emplace_back(file.data, file.data + file.size);
  }
  __sanitizer_set_death_callback(report_seed);
  Tally tally;
  seed = std::atol(arguments[1]);
  try {
    for (const long end = seed + std::atol(arguments[2]); seed < end; ++seed) {
      Random random(seed);
      fuzz_jpeg(random, jpegs, tally);
      fuzz_fused(random, tally);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    report_seed();
    return 1;
  }
  std::printf("{\"taken\": %ld, \"handed_on\": %ld, \"damaged\": %ld, \"plans\": %ld}\n",
              tally.taken, tally.handed_on, tally.damaged, tally.plans);
}
