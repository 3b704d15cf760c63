// Helpers for translated kernels. Every register is a u64 that holds a value's bits.
#include "kernel.h"

typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define CASTS(n)                                                                 \
  INLINE f##n as_f##n(u64 x) { return (union { u##n u; f##n f; }){.u = x}.f; }   \
  INLINE u64 bits_f##n(f##n x) { return (union { u##n u; f##n f; }){.f = x}.u; }
CASTS(16)
CASTS(32)
CASTS(64)

#define LANE (thread_rank & 31)
#define FOR_MET_LANES(lane) for (int lane = 0; lane < 32; lane++) if (met_lanes >> lane & 1)

int fesetround(int mode);

INLINE f32 flush(f32 x) {
  return bits_f32(x) & 0x7f800000 ? x : as_f32(bits_f32(x) & 0x80000000);
}

static inline u64 global_address(u64 address, int bytes) {
  if (address & (bytes - 1)) kernel_fault("misaligned address", address);
  if (address >> 40 != card_prefix) check_foreign_address(address);
  return address;
}

static inline u64 shared_address(u32 address, int bytes) {
  if (address & (bytes - 1)) kernel_fault("misaligned shared address", address);
  if (address < shared_start || address + bytes > shared_end)
    kernel_fault("shared memory out of bounds", address - shared_start);
  return address;
}

INLINE u64 is_shared(u64 address) { return address >= shared_start && address < shared_end; }

static inline u64 generic_address(u64 address, int bytes) {
  return address - shared_start < 1 << 20 ? shared_address(address, bytes) : global_address(address, bytes);
}

static inline u64 saturate(f64 x, f64 low, f64 high, u64 least, u64 most, u64 of_nan) {
  return x != x ? of_nan : x <= low ? least : x >= high ? most : x < 0 ? (u64)(s64)x : (u64)x;
}

static inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int place = 0; place < 4; place++) {
    u32 selector = selectors >> 4 * place, byte = ((u64)high << 32 | low) >> 8 * (selector & 7) & 255;
    if (selector & 8) byte = byte & 128 ? 255 : 0;
    result |= byte << 8 * place;
  }
  return result;
}

static inline u64 low_bits(u32 count) { return count > 63 ? ~0ull : (1ull << count) - 1; }

// `value` comes extended to 64 bits.
static inline u64 extract_bits(u64 value, u8 start, u8 length, int is_signed) {
  u64 field = is_signed ? (s64)value >> (start > 63 ? 63 : start) : start > 63 ? 0 : value >> start;
  int is_negative = is_signed && length && field >> (length > 64 ? 63 : length - 1) & 1;
  return is_negative ? field | ~low_bits(length) : field & low_bits(length);
}

static inline u64 insert_bits(u64 field, u64 value, u8 start, u8 length) {
  if (start > 63) return value;
  u64 mask = low_bits(length) << start;
  return (value & ~mask) | (field << start & mask);
}

static inline u64 reverse_bits(u64 value, int width) {
  u64 result = 0;
  for (int bit = 0; bit < width; bit++) result = result << 1 | (value >> bit & 1);
  return result;
}

static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

static inline u32 lanes_with(u64 value) {
  u32 lanes = 0;
  FOR_MET_LANES(lane) lanes |= (u32)(met_values[lane] == value) << lane;
  return lanes;
}
