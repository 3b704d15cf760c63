// What a kernel, translated from PTX to C, shares with the driver.
#pragma once
#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

struct Kernel {
  void (*run)(void** arguments);
  int waits;  // At a barrier or for its warp, so that each thread needs a stack.
  u32 static_shared_bytes, most_threads, parameter_count;
  const u32* parameter_bytes;
};

// The thread that is running. The first four have PTX's names.
extern u32 tid[3], ntid[3], ctaid[3], nctaid[3], thread_rank;
// Shared memory lies below 4 GiB, so that a shared address is also a generic one.
extern u64 shared_start, shared_end;
// Bits 40 and up of an address on the current card.
extern u64 card_prefix;
// The lanes that came to the warp's last meeting, and what each brought.
extern u32 met_lanes;
extern u64 met_values[32];

// Executed so far, by all threads: arithmetic, comparisons and conversions.
extern u64 float64_instructions;

void kernel_fault(const char* what, u64 address) __attribute__((noreturn));
void check_foreign_address(u64 address);
void meet_warp(u32 lanes, u64 value);
u32 meet_block(u32 vote);  // Gives the sum of the votes.

#ifdef __cplusplus
}
#endif
