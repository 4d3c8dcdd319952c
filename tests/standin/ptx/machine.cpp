// The checks and instructions that translated kernels call, and their place in the driver's table.
#include "machine.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace standin::ptx {
namespace {

constexpr u32 kSharedBytes = 48 << 10, kWordBytes = 4, kMostThreads = 1024;
constexpr short kSeveralThreads = -1;

// The driver fills this section with 0xff before each block.
[[gnu::section("standin_shared")]] alignas(16) u8 shared[kSharedStart + kSharedBytes];

// Each thread counts its barriers. Two accesses under one count are not ordered.
u64 phase_of[kMostThreads];

struct WordHistory {
  u64 written_in, read_in;
  short writer, reader;
  bool was_atomic;
};
WordHistory history[kSharedBytes / kWordBytes];

using Thread = void (*)(const uint64_t*);

auto& translated() {
  static auto& threads = *new std::map<std::string, Thread>;
  return threads;
}

}  // namespace

Translated::Translated(const char* name, Thread thread) { translated()[name] = thread; }

void fault(const char* what, int line, u64 address) {
  fprintf(stderr, "stand-in: %s at line %d of the PTX, address %#lx, thread %u\n", what, line,
          address, thread_index.x);
  abort();
}

void pass_barrier() { ++phase_of[thread_index.x]; }

void* shared_at(u32 address, u32 bytes, u32 declared_bytes, Access access, int line) {
  if (address % bytes) fault("a misaligned access to shared memory", line, address);
  const u32 start = address - kSharedStart;
  if (start >= declared_bytes || start + bytes > declared_bytes)
    fault("an access outside shared memory", line, address);
  const short thread = thread_index.x;
  const u64 phase = phase_of[thread];
  for (u32 number = start / kWordBytes; number * kWordBytes < start + bytes; ++number) {
    WordHistory& word = history[number];
    const bool others_wrote = word.written_in == phase && word.writer != thread;
    const bool others_read = word.read_in == phase && word.reader != thread;
    if (others_wrote && !(access == kAtomic && word.was_atomic))
      fault("a race with a write to shared memory", line, address);
    if (access == kRead) {
      word.reader = others_read ? kSeveralThreads : thread;
      word.read_in = phase;
    } else {
      if (others_read) fault("a race with a read of shared memory", line, address);
      word.written_in = phase, word.writer = thread, word.was_atomic = access == kAtomic;
    }
  }
  return shared + address;
}

// A product with a reciprocal that may be one unit off in its last place, as a card's is.
float divide_roughly(float a, float b) {
  if (std::fabs(b) > 0x1p126f) return 0;
  u32 reciprocal = AS_BITS(1 / b);
  if (AS_BITS(b) & 0x7fffff) reciprocal += (AS_BITS(b) * 2654435761u >> 20) % 3 - 1;
  return a * AS_FLOAT(reciprocal);
}

s32 to_s32(float number) {
  return std::isnan(number) ? 0 : s32(std::clamp<double>(number, INT32_MIN, INT32_MAX));
}

u32 to_u32(float number) {
  return std::isnan(number) ? 0 : u32(std::clamp<double>(number, 0, UINT32_MAX));
}

u32 to_bfloat16(float number) {
  const u32 bits = AS_BITS(number);
  return std::isnan(number) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

u32 permute(u32 low, u32 high, u32 selectors) {
  const u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int place = 0; place < 4; ++place, selectors >>= 4) {
    const u8 byte = bytes >> 8 * (selectors & 7);
    const bool spreads_sign = selectors & 8;
    result |= u32(spreads_sign ? u8(s8(byte) >> 7) : byte) << 8 * place;
  }
  return result;
}

}  // namespace standin::ptx

namespace standin {

// This replaces the weak definition in kernels.cpp.
Run replacement_for(const char* name) {
  const auto found = ptx::translated().find(name);
  if (found == ptx::translated().end()) return nullptr;
  return [thread = found->second](const Launch& launch, const uint64_t* arguments) {
    static uint64_t launches;
    std::ranges::fill(ptx::phase_of, ++launches << 32);
    return run_blocks(launch, [&] {
      ptx::pass_barrier();  // A block's start is ordered after the block before it.
      thread(arguments);
    });
  };
}

}  // namespace standin
