// What the parts of the stand-in driver share. Work is done at once, in the call.
#pragma once
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kernel.h"

// CUDA's own numbers.
#define ERRORS(X)                                                                          \
  X(Success, 0) X(InvalidValue, 1) X(MemoryAllocation, 2) X(InitializationError, 3)        \
  X(InvalidDevice, 101) X(InvalidResourceHandle, 400) X(IllegalState, 401)                 \
  X(SymbolNotFound, 500) X(IllegalAddress, 700) X(StreamCaptureUnsupported, 900)           \
  X(StreamCaptureInvalidated, 901) X(StreamCaptureMerge, 902)                              \
  X(StreamCaptureUnmatched, 903) X(StreamCaptureUnjoined, 904)                             \
  X(StreamCaptureIsolation, 905) X(StreamCaptureImplicit, 906) X(CapturedEvent, 907)       \
  X(StreamCaptureWrongThread, 908)
#define ENUMERATOR(name, number) name = number,
enum Code { ERRORS(ENUMERATOR) };

struct Failure {
  Code code;
  std::string message;
};

// A line of the log. `Operation` in counts.py reads it.
struct Record {
  const char *kind, *name = "";
  u64 bytes = 0, stream = 0;
  u32 card = 0, is_replayed = 0, grid[3] = {}, block[3] = {};
  u64 float64_instructions = 0;
};

// Something for a stream to do, or for a graph to keep.
struct Work {
  Record record;
  std::vector<u64> addresses;
  std::function<void()> run;
};

constexpr int CARDS = 2;
constexpr u64 FIRST_PREFIX = 0x2b, MOST_SHARED_BYTES = 232448, PLAIN_SHARED_BYTES = 49152;
inline thread_local int current_card;
inline thread_local std::string last_message;
inline std::recursive_mutex driver_lock;
inline bool is_started, is_forked;

// Run the body of an API call. It must not call Python, which could wait for the lock.
template <class Body>
int call(Body body) {
  try {
    if (is_forked) throw Failure{InitializationError, "CUDA was started before a fork"};
    std::lock_guard guard(driver_lock);
    is_started = true;
    body();
    return Success;
  } catch (const Failure& failure) {
    last_message = failure.message;
    return failure.code;
  }
}

// The runtime's functions get a prefix, so that only CuPy is led to them.
#define RUNTIME(name) extern "C" int standin_cuda##name
#define EXPORT extern "C"

// cards.cpp
void note(Record record);
void note(const char* kind, u64 bytes, int card);

// memory.cpp
int card_of(u64 address);  // -1 for the host.
bool is_pinned(u64 address);
u64 owner_of(u64 address);  // A number that no other allocation ever has; 0 if freed.
bool is_live(u64 owner);
u64 capacity_of(int card);

// streams.cpp
void submit(u64 stream, Work work);
void submit_and_wait(u64 stream, Work work);
void forbid_in_strict_capture(const char* what);

// threads.cpp
void run_grid(const Kernel& kernel, const Record& launch, void** arguments);
