// Run a grid on one core: block after block, with a fiber for each thread that waits.
#include <dlfcn.h>
#include <sys/mman.h>

#include <csetjmp>
#include <random>

#include "driver.h"

u32 tid[3], ntid[3], ctaid[3], nctaid[3], thread_rank, met_lanes;
u64 shared_start, shared_end, card_prefix, met_values[32], float64_instructions;

// The odd size keeps the tops of the stacks out of each other's cache lines.
constexpr u64 MOST_THREADS = 1024, STACK_BYTES = (1 << 20) + 320;

enum State { Ready, AtWarp, AtBarrier, Done };
static struct Fiber {
  void* stack_pointer;
  State state;
  u32 lanes;
  u64 value;
} fibers[MOST_THREADS];

static void *scheduler, **running_arguments;
static jmp_buf escape;
static const Kernel* running;
static char fault[200];
static u32 barrier_votes;

// swapcontext would make a system call at each switch.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
__asm__(R"(
  .pushsection .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

void kernel_fault(const char* what, u64 address) {
  snprintf(fault, sizeof fault, ": %s (%#llx) in block %u, thread %u", what, address, ctaid[0], thread_rank);
  longjmp(escape, 1);
}

void check_foreign_address(u64 address) {
  if (address - u64(__builtin_frame_address(0)) < STACK_BYTES) return;  // Local memory.
  Dl_info library;  // A module's own variables are in its library.
  if (card_of(address) >= 0) kernel_fault("an address on another card", address);
  if (!is_pinned(address) && !dladdr((void*)address, &library)) kernel_fault("a host address", address);
}

static void suspend(State state, u32 lanes, u64 value) {
  Fiber& fiber = fibers[thread_rank];
  fiber.state = state, fiber.lanes = lanes, fiber.value = value;
  switch_stack(&fiber.stack_pointer, scheduler);
}

void meet_warp(u32 lanes, u64 value) {
  if (!(lanes >> thread_rank % 32 & 1)) kernel_fault("a lane is not in its own mask", lanes);
  suspend(AtWarp, lanes, value);
}

u32 meet_block(u32 vote) { return suspend(AtBarrier, 0, vote), barrier_votes; }

static void run_fiber() {
  running->run(running_arguments);
  suspend(Done, 0, 0);
}

static void become(u32 rank) {
  thread_rank = tid[0] = rank;
  tid[1] = tid[2] = 0;
  if (rank >= ntid[0]) tid[0] = rank % ntid[0], tid[1] = rank / ntid[0] % ntid[1], tid[2] = rank / ntid[0] / ntid[1];
}

static void resume(u32 rank) {
  become(rank);
  switch_stack(&scheduler, fibers[rank].stack_pointer);
}

// Run a warp until each of its lanes is done or at a barrier.
static void run_warp(u32 first, u32 size) {
  Fiber* warp = fibers + first;
  for (u32 lane = 0; lane < size; lane++)
    if (warp[lane].state == Ready) resume(first + lane);
  for (;;) {
    u32 waiting = 0, elsewhere = 0;
    for (u32 lane = 0; lane < size; lane++) waiting |= u32(warp[lane].state == AtWarp) << lane;
    if (!waiting) return;
    met_lanes = 0;
    for (u32 leader = 0; leader < size && !met_lanes; leader++) {
      if (!(waiting >> leader & 1)) continue;
      u32 lanes = warp[leader].lanes;
      elsewhere = 0;
      for (u32 lane = 0; lane < size; lane++)
        elsewhere |= u32(warp[lane].state != Done && warp[lane].lanes != lanes) << lane;
      if (!(lanes & elsewhere)) met_lanes = lanes & waiting;
    }
    if (!met_lanes) kernel_fault("a warp is deadlocked", waiting);
    for (u32 lane = 0; lane < 32; lane++) met_values[lane] = met_lanes >> lane & 1 ? warp[lane].value : 0xabababab;
    for (u32 lane = 0; lane < size; lane++)
      if (met_lanes >> lane & 1) resume(first + lane);
  }
}

static char* reserve(u64 bytes, int flags) {
  return (char*)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void run_block(u32 threads) {
  static char* stacks = reserve(MOST_THREADS * STACK_BYTES, MAP_NORESERVE | MAP_STACK);
  for (u32 rank = 0; rank < threads; rank++) {
    if (running->waits) {
      void** frame = (void**)(stacks + (rank + 1) * STACK_BYTES) - 8;
      frame[6] = (void*)run_fiber;  // Where switch_stack returns to, after its six pops.
      fibers[rank] = {frame, Ready};
    } else {
      become(rank);
      running->run(running_arguments);
    }
  }
  for (bool goes_on = running->waits; goes_on;) {
    for (u32 first = 0; first < threads; first += 32) run_warp(first, std::min(32u, threads - first));
    goes_on = false, barrier_votes = 0;
    for (u32 rank = 0; rank < threads; rank++)
      if (fibers[rank].state == AtBarrier)
        fibers[rank].state = Ready, barrier_votes += fibers[rank].value, goes_on = true;
  }
}

// Blocks run backwards from a random one, so that a result that depends on their order varies.
static void run_blocks() {
  static std::minstd_rand generator;
  for (ctaid[2] = 0; ctaid[2] < nctaid[2]; ctaid[2]++)
    for (ctaid[1] = 0; ctaid[1] < nctaid[1]; ctaid[1]++)
      for (u64 left = nctaid[0], offset = generator(); left--;) {
        ctaid[0] = (left + offset) % nctaid[0];
        memset((void*)shared_start, 0xab, shared_end - shared_start);
        run_block(ntid[0] * ntid[1] * ntid[2]);
      }
}

void run_grid(const Kernel& kernel, const Record& launch, void** arguments) {
  if (!shared_start) shared_start = u64(reserve(1 << 20, MAP_32BIT));
  shared_end = shared_start + kernel.static_shared_bytes + launch.bytes;
  card_prefix = FIRST_PREFIX + current_card;
  running = &kernel, running_arguments = arguments;
  memcpy(ntid, launch.block, sizeof ntid);
  memcpy(nctaid, launch.grid, sizeof nctaid);
  if (setjmp(escape)) throw Failure{IllegalAddress, std::string(launch.name) + fault};
  run_blocks();
}
