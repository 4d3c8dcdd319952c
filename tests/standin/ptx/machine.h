// What the kernels that translate.py makes of the PTX are written in.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "blocks.h"

namespace standin::ptx {

// PTX's names for its types. `f32` would clash with a register's.
using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;

constexpr u32 kSharedStart = 1024;  // Shared addresses do not start at 0 on sm_90.

enum Access { kRead, kWrite, kAtomic };

// Each translated file has one of these.
struct Translated {
  Translated(const char* name, void (*thread)(const uint64_t* arguments));
};

// `line` is that of the PTX.
[[noreturn]] void fault(const char* what, int line, u64 address);
void* shared_at(u32 address, u32 bytes, u32 declared_bytes, Access access, int line);
void pass_barrier();

#define GLOBAL_AT(address, bytes, line) \
  ((address) % (bytes) ? fault("a misaligned access", line, address), nullptr : (void*)(address))
#define AS_FLOAT(bits) __builtin_bit_cast(float, u32(bits))
#define AS_BITS(number) __builtin_bit_cast(u32, float(number))

float divide_roughly(float a, float b);
s32 to_s32(float number);
u32 to_u32(float number);
u32 to_bfloat16(float number);
u32 permute(u32 low, u32 high, u32 selectors);

// As PTX's, these give the other operand for a NaN.
inline float float_max(float a, float b) { return a != a || b > a ? b : a; }
inline float float_min(float a, float b) { return a != a || b < a ? b : a; }

}  // namespace standin::ptx
