// Runs a kernel on one CPU thread, and checks its memory accesses and barriers.
#include <ucontext.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "interface.h"

constexpr int MAX_THREADS = 1024, THREAD_BITS = 10, WARP = 32;

Dimension threadIdx, blockIdx, blockDim, gridDim;
uint64 call_path;
bool has_returned;

// GCC's own setjmp saves three words and, unlike swapcontext, makes no system call.
// `noipa` stops callers from assuming that registers and globals survive a switch.
typedef void* Context[5];
[[noreturn, gnu::noipa]] static void jump(Context target) {
  __builtin_longjmp(target, 1);
}
[[gnu::noipa]] static void switch_context(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

static Context launcher;
static char message[512];

[[noreturn]] static void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  int length = vsnprintf(message, 400, format, values);
  va_end(values);
  snprintf(message + (length < 400 ? length : 399), 100, " (block %u, thread %u)",
           blockIdx.x, threadIdx.x);
  jump(launcher);
}

void out_of_bounds(const Operand* array, int64 index, int axis, int64 length) {
  fail("out-of-bounds access: index %lld on axis %d of %s%s, of length %lld", index,
       axis, array->is_shared ? "shared " : "", array->name, length);
}

// The race detector.
//
// A stamp is a time and a thread. Time advances at every block and barrier and is
// never reset, so the cells need no clearing: stamps of earlier launches are just old.

typedef uint64 Stamp;
static Stamp now, launch_start, block_start, last_barrier;
static Stamp last_syncwarp[MAX_THREADS / WARP];
static Stamp tick() { return now += 1 << THREAD_BITS; }

enum Distance { ORDERED, SAME_WARP, SAME_BLOCK, OTHER_BLOCK };

// Stamps before `start` belong to memory's earlier life.
static inline Distance distance(Stamp earlier, Stamp start) {
  if (earlier < start) return ORDERED;
  if (earlier < block_start) return OTHER_BLOCK;
  unsigned thread = earlier % MAX_THREADS;
  if (earlier < last_barrier || thread == threadIdx.x) return ORDERED;
  if (thread / WARP != threadIdx.x / WARP) return SAME_BLOCK;
  return earlier < last_syncwarp[thread / WARP] ? ORDERED : SAME_WARP;
}

// Accesses that may overlap one another. Whatever races with any of them races with
// the latest or with the one farthest from it, so two stamps are enough.
struct Crowd {
  Stamp latest, farthest;
  void join(Stamp start) {
    if (distance(latest, start) > distance(farthest, start)) farthest = latest;
    latest = now | threadIdx.x;
  }
};

static struct Cell {
  Stamp write;
  Crowd reads, atomics;
  Stamp fetched;  // For the sector that begins here.
}* cells;
static int64 cell_capacity;

static const char* const ACCESS_NAMES[] = {"read", "write", "atomic update"};

[[noreturn, gnu::cold]] static void report_race(const Operand* array, int64 item,
                                                Access access, Access other,
                                                Stamp earlier) {
  if (earlier < block_start)
    fail("data race between blocks, as from an update that should be atomic: %s of "
         "item %lld of %s, after another block's %s",
         ACCESS_NAMES[access], item, array->name, ACCESS_NAMES[other]);
  fail("data race within a block, from a missing barrier or an update that should be "
       "atomic: %s of item %lld of %s%s, after thread %llu's %s",
       ACCESS_NAMES[access], item, array->is_shared ? "shared " : "", array->name,
       earlier % MAX_THREADS, ACCESS_NAMES[other]);
}

// A block's traffic. Between barriers, its own cache is taken to hold a sector.
constexpr int MAX_OPERANDS = 512;
static const Operand* operands;
static int64 block_accesses[MAX_OPERANDS];

static void count_access(const Operand* array, int64 offset) {
  Operand* counts = const_cast<Operand*>(array);
  int64 own = ++block_accesses[array - operands];
  counts->accesses++;
  if (own > counts->most_accesses) counts->most_accesses = own;
  Cell& first = cells[array->first_cell + ((offset & -32) >> array->cell_shift)];
  counts->sectors += first.fetched < last_barrier;
  first.fetched = now;
}

void check_access(const Operand* array, const void* address, int bytes, Access access) {
  int64 offset = (const char*)address - array->data;
  Stamp start = array->is_shared ? block_start : launch_start;
  if (!array->is_shared) count_access(array, offset);
  if (unsigned char* written = array->written) {
    // A byte that has lost its poison was written while nothing was watching.
    for (int byte = 0; byte < bytes; byte++) {
      if (access == WRITE)
        written[offset + byte] = 1;
      else if (!written[offset + byte] &&
               !memcmp(address, "\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB", bytes))
        fail("read of unwritten memory: item %lld of %s", offset / bytes, array->name);
    }
  }
  Cell* cell = cells + array->first_cell + (offset >> array->cell_shift);
  for (Cell* end = cell + (bytes >> array->cell_shift); cell < end; cell++) {
    auto follow = [&](Stamp earlier, Access other) {
      if (distance(earlier, start))
        report_race(array, offset / bytes, access, other, earlier);
    };
    if (array->is_shared && access != WRITE && cell->write < start)
      fail("read of unwritten memory, or a missing barrier after its write: item %lld "
           "of shared %s", offset / bytes, array->name);
    follow(cell->write, WRITE);
    if (access != READ)
      follow(cell->reads.latest, READ), follow(cell->reads.farthest, READ);
    if (access != ATOMIC)
      follow(cell->atomics.latest, ATOMIC), follow(cell->atomics.farthest, ATOMIC);
    if (access == WRITE)
      cell->write = now | threadIdx.x;
    else
      (access == READ ? cell->reads : cell->atomics).join(start);
  }
}

// The scheduler: a fiber for each thread, and each warp runs alone to its next barrier.

typedef void (*Kernel)(const Operand*);
static Kernel kernel;
static Context scheduler;
static uint64 offered[WARP], published[WARP];
static const char* const WAIT_NAMES[] = {"the kernel's end", "a return", "a syncthreads",
                                         "a syncwarp", "a shuffle"};

static struct Fiber {
  Context start, paused;
  bool is_started;
  Wait wait;
  uint64 site;
  bool is_done() const { return wait <= RETURNED; }
} fibers[MAX_THREADS];

void wait_for_others(Wait wait, int site, unsigned mask) {
  if (mask != ~0u) fail("only the full mask is emulated, not %#x", mask);
  Fiber& fiber = fibers[threadIdx.x];
  uint64 path = call_path;
  fiber.wait = wait, fiber.site = path + site;
  switch_context(fiber.paused, scheduler);
  call_path = path;
}

uint64 exchange(int site, unsigned mask, uint64 value, int source_lane) {
  offered[threadIdx.x % WARP] = value;
  if (threadIdx.x / WARP * WARP + source_lane >= blockDim.x)
    fail("divergent shuffle: lane %d is beyond the block", source_lane);
  wait_for_others(SHUFFLE, site, mask);
  return published[source_lane];
}

unsigned vote(int site, unsigned mask, bool condition) {
  exchange(site, mask, condition, WARP - 1);
  unsigned lanes = 0;
  for (int lane = 0; lane < WARP; lane++) lanes |= unsigned(published[lane]) << lane;
  return lanes;
}

// This frame is never left, so every block can restart from it, even after a fault.
static void fiber_main() {
  if (!__builtin_setjmp(fibers[threadIdx.x].start)) jump(scheduler);
  kernel(operands);
  fibers[threadIdx.x].wait = has_returned ? RETURNED : FINISHED;
  jump(scheduler);
}

[[gnu::noipa]] static void create_fiber() {
  // An odd size, or the tops of all stacks would compete for the same cache lines.
  constexpr int STACK_BYTES = (64 << 10) + 576;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// A GPU promises no order, so blocks, warps and lanes start anywhere and go either way.
static uint64 random_state;
struct Order {
  unsigned count, first, is_reversed;
  explicit Order(unsigned count) : count(count) {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    first = unsigned(random_state >> 32) % count, is_reversed = random_state >> 63;
  }
  unsigned operator[](unsigned turn) const {
    unsigned place = first + turn - (first + turn >= count ? count : 0);
    return is_reversed ? count - 1 - place : place;
  }
};

static void require_together(unsigned thread, unsigned other) {
  const Fiber &one = fibers[thread], &two = fibers[other];
  if (one.is_done() ? two.is_done() : one.wait == two.wait && one.site == two.site)
    return;
  threadIdx.x = thread;
  fail("divergent %s: this thread is at %s, and thread %u at %s",
       one.wait == SHUFFLE || two.wait == SHUFFLE ? "shuffle" : "barrier",
       WAIT_NAMES[one.wait], other,
       one.wait == two.wait ? "another" : WAIT_NAMES[two.wait]);
}

static void run_warp(unsigned first) {
  unsigned lanes = blockDim.x - first < WARP ? blockDim.x - first : WARP;
  for (Order order(lanes);;) {
    for (unsigned turn = 0; turn < lanes; turn++) {
      Fiber& fiber = fibers[threadIdx.x = first + order[turn]];
      bool is_started = fiber.is_started;
      fiber.is_started = true, call_path = 0, has_returned = false;
      switch_context(scheduler, is_started ? fiber.paused : fiber.start);
    }
    for (unsigned lane = 1; lane < lanes; lane++) require_together(first + lane, first);
    // A shuffle promises nothing about memory, so it does not advance time.
    if (fibers[first].wait == SHUFFLE)
      memcpy(published, offered, sizeof offered);
    else if (fibers[first].wait == SYNCWARP)
      last_syncwarp[first / WARP] = tick();
    else
      return;
  }
}

static void run_block_on_fibers() {
  unsigned threads = blockDim.x, warps = (threads + WARP - 1) / WARP;
  for (unsigned thread = 0; thread < threads; thread++)
    fibers[thread].is_started = false, fibers[thread].wait = SYNCTHREADS;
  for (;;) {
    Order order(warps);
    int waiting = -1;
    for (unsigned turn = 0; turn < warps; turn++) {
      unsigned first = order[turn] * WARP;
      if (!fibers[first].is_done()) run_warp(first);
      if (!fibers[first].is_done()) waiting = first;
    }
    if (waiting < 0) return;
    // A whole warp may leave by `return`; one that runs off the end skipped a barrier.
    for (unsigned first = 0; first < threads; first += WARP)
      if (fibers[first].wait != RETURNED) require_together(first, waiting);
    last_barrier = tick();
  }
}

static void run_block_in_a_loop() {
  Order order(blockDim.x);
  for (unsigned turn = 0; turn < blockDim.x; turn++)
    threadIdx.x = order[turn], kernel(operands);
}

[[gnu::noipa]] static void run_grid(bool synchronises) {
  static unsigned created;
  for (; synchronises && created < blockDim.x; created++)
    threadIdx.x = created, create_fiber();
  Order order(gridDim.x);
  launch_start = tick();
  for (unsigned turn = 0; turn < gridDim.x; turn++) {
    blockIdx.x = order[turn];
    block_start = last_barrier = tick();
    memset(block_accesses, 0, sizeof block_accesses);
    synchronises ? run_block_on_fibers() : run_block_in_a_loop();
  }
}

// Gives what went wrong, or null.
extern "C" const char* launch(Kernel entry, const Operand* values, int64 blocks,
                              int64 threads, int64 cell_count, int64 seed,
                              bool synchronises) {
  if (cell_count > cell_capacity) {
    free(cells);
    cells = (Cell*)calloc(cell_count, sizeof(Cell));
    cell_capacity = cells ? cell_count : 0;
    if (!cells) return "the race detector ran out of memory";
  }
  kernel = entry, operands = values, random_state = seed;
  gridDim.x = blocks, blockDim.x = threads;
  if (__builtin_setjmp(launcher)) return message;
  run_grid(synchronises);
  return nullptr;
}
