// Device and pinned memory: who owns what, and copies.
#include <sys/mman.h>

#include <set>

#include "driver.h"

constexpr u64 PAGE = 4096, POISONED_BYTES = 1 << 26;

struct Span {
  u64 bytes, owner;
  bool is_pooled = false;  // CuPy hands it out in blocks, which are the owners.
};
using Spans = std::map<u64, Span>;

static Spans allocations, blocks, pinned;
static std::set<u64> live_owners;
static u64 last_owner, capacity[CARDS] = {8ull << 30, 8ull << 30}, allocated[CARDS];
// No address is used twice, so that a stale pointer cannot reach new memory.
static u64 next_offset[CARDS];
extern "C" {
int standin_skips_memory;
}

static Span* find(Spans& spans, u64 address) {
  auto next = spans.upper_bound(address);
  if (next == spans.begin()) return nullptr;
  auto& [start, span] = *--next;
  return address < start + span.bytes ? &span : nullptr;
}

static void add(Spans& spans, u64 start, u64 bytes) {
  spans[start] = {bytes, ++last_owner};
  live_owners.insert(last_owner);
}

static u64 remove(Spans& spans, u64 start) {
  auto entry = spans.extract(start);
  if (!entry) throw Failure{InvalidValue, "freeing what is not allocated"};
  live_owners.erase(entry.mapped().owner);
  return entry.mapped().bytes;
}

int card_of(u64 address) {
  u64 card = (address >> 40) - FIRST_PREFIX, offset = address % (1ull << 40);
  return card < CARDS && offset < next_offset[card] ? card : -1;
}

bool is_pinned(u64 address) { return find(pinned, address); }
bool is_live(u64 owner) { return live_owners.contains(owner); }
u64 capacity_of(int card) { return capacity[card]; }

u64 owner_of(u64 address) {
  Span* span = find(card_of(address) < 0 ? pinned : allocations, address);
  if (span && span->is_pooled) span = find(blocks, address);
  return span ? span->owner : 0;
}

EXPORT u64 standin_capacity(int card) { return capacity[card]; }
EXPORT void standin_set_capacity(int card, u64 bytes) { capacity[card] = bytes; }
EXPORT u64 standin_allocated(int card) { return allocated[card]; }

// CuPy's pools report the blocks that they hand out and get back.
EXPORT int standin_take_block(u64 start, u64 bytes) {
  return call([&] {
    if (Span* allocation = find(allocations, start)) {
      allocation->is_pooled = true;
      add(blocks, start, bytes);
      note("take", bytes, card_of(start));
    }
  });
}

EXPORT int standin_return_block(u64 start) {
  return call([&] { note("return", remove(blocks, start), card_of(start)); });
}

RUNTIME(MemGetInfo)(u64* free, u64* total) {
  *total = capacity[current_card];
  *free = *total - std::min(*total, allocated[current_card]);
  return Success;
}

RUNTIME(Malloc)(u64* start, u64 bytes) {
  return call([&] {
    forbid_in_strict_capture("cudaMalloc");
    int card = current_card, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
    *start = bytes ? ((FIRST_PREFIX + card) << 40) + next_offset[card] : 0;
    if (!bytes) return;
    if (allocated[card] + bytes > capacity[card] ||
        mmap((void*)*start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED)
      throw Failure{MemoryAllocation, "out of memory"};
    next_offset[card] += (bytes / PAGE + 2) * PAGE;  // With a gap that no access survives.
    allocated[card] += bytes;
    add(allocations, *start, bytes);
    note("malloc", bytes, card);
    if (bytes < POISONED_BYTES && !standin_skips_memory) memset((void*)*start, 0xab, bytes);
  });
}

RUNTIME(Free)(u64 start) {
  return call([&] {
    forbid_in_strict_capture("cudaFree");
    if (!start) return;
    u64 bytes = remove(allocations, start);
    munmap((void*)start, bytes);
    allocated[card_of(start)] -= bytes;
    note("free", bytes, card_of(start));
  });
}

RUNTIME(HostAlloc)(void** start, u64 bytes, u32) {
  return call([&] {
    forbid_in_strict_capture("cudaHostAlloc");
    if (posix_memalign(start, PAGE, bytes)) throw Failure{MemoryAllocation, "out of memory"};
    add(pinned, u64(*start), bytes);
    note("pin", bytes, current_card);
  });
}

RUNTIME(FreeHost)(void* start) {
  return call([&] {
    forbid_in_strict_capture("cudaFreeHost");
    if (start) note("unpin", remove(pinned, u64(start)), current_card);
    free(start);
  });
}

RUNTIME(HostRegister)(u64 start, u64 bytes, u32) {
  return call([&] {
    forbid_in_strict_capture("cudaHostRegister");
    add(pinned, start, bytes);
    note("pin", bytes, current_card);
  });
}

RUNTIME(HostUnregister)(u64 start) {
  return call([&] { note("unpin", remove(pinned, start), current_card); });
}

struct PointerAttributes {
  int type, card;
  u64 on_device, on_host;
};

RUNTIME(PointerGetAttributes)(PointerAttributes* attributes, u64 address) {
  return call([&] {
    if (card_of(address) >= 0) *attributes = {2, card_of(address), address, 0};
    else if (is_pinned(address)) *attributes = {1, current_card, address, address};
    else *attributes = {0, -2, 0, address};
  });
}

static void check_range(u64 start, u64 bytes) {
  if (bytes && card_of(start) >= 0 && (!owner_of(start) || owner_of(start) != owner_of(start + bytes - 1)))
    throw Failure{InvalidValue, "a copy or memset reaches freed memory, or leaves its allocation"};
}

static Work copying(u64 target, u64 target_pitch, u64 source, u64 source_pitch, u64 width, u64 height) {
  bool to_card = card_of(target) >= 0, from_card = card_of(source) >= 0;
  check_range(target, height ? (height - 1) * target_pitch + width : 0);
  check_range(source, height ? (height - 1) * source_pitch + width : 0);
  const char* kind = to_card == from_card ? "copy" : to_card ? "upload" : "download";
  const char* host = to_card && from_card ? "" : is_pinned(to_card ? source : target) ? "pinned" : "pageable";
  return {{kind, host, width * height}, {target, source}, [=] {
            if (standin_skips_memory && to_card && from_card) return;
            for (u64 row = 0; row < height; row++)
              memmove((char*)target + row * target_pitch, (char*)source + row * source_pitch, width);
          }};
}

RUNTIME(Memcpy2DAsync)(u64 target, u64 target_pitch, u64 source, u64 source_pitch, u64 width, u64 height, int,
                       u64 stream) {
  return call([&] { submit(stream, copying(target, target_pitch, source, source_pitch, width, height)); });
}

RUNTIME(Memcpy2D)(u64 target, u64 target_pitch, u64 source, u64 source_pitch, u64 width, u64 height, int) {
  return call([&] { submit_and_wait(0, copying(target, target_pitch, source, source_pitch, width, height)); });
}

RUNTIME(MemcpyAsync)(u64 target, u64 source, u64 bytes, int kind, u64 stream) {
  return standin_cudaMemcpy2DAsync(target, 0, source, 0, bytes, 1, kind, stream);
}

RUNTIME(Memcpy)(u64 target, u64 source, u64 bytes, int kind) {
  return standin_cudaMemcpy2D(target, 0, source, 0, bytes, 1, kind);
}

RUNTIME(MemcpyPeerAsync)(u64 target, int, u64 source, int, u64 bytes, u64 stream) {
  return standin_cudaMemcpyAsync(target, source, bytes, 0, stream);
}

RUNTIME(MemcpyPeer)(u64 target, int, u64 source, int, u64 bytes) {
  return standin_cudaMemcpyAsync(target, source, bytes, 0, 0);
}

RUNTIME(MemsetAsync)(u64 start, int value, u64 bytes, u64 stream) {
  return call([&] {
    if (!bytes) return;
    check_range(start, bytes);
    if (card_of(start) != current_card) throw Failure{InvalidValue, "a memset outside the current card"};
    submit(stream, {{"memset", "", bytes}, {start}, [=] {
                      if (!standin_skips_memory) memset((void*)start, value, bytes);
                    }});
  });
}

RUNTIME(Memset)(u64 start, int value, u64 bytes) { return standin_cudaMemsetAsync(start, value, bytes, 0); }
