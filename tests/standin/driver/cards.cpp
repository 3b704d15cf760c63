// Two cards that describe themselves as H100s, their errors, and the log of their work.
#include <pthread.h>

#include "driver.h"

static int fork_handler = pthread_atfork(nullptr, nullptr, [] { is_forked = is_started; });

static std::vector<Record> records;
static int listeners;

void note(Record record) {
  if (listeners) records.push_back(record);
}

void note(const char* kind, u64 bytes, int card) {
  note({.kind = kind, .bytes = bytes, .card = u32(card)});
}

EXPORT u64 standin_start_log() {
  std::lock_guard guard(driver_lock);
  if (!listeners++) records.clear();
  return records.size();
}

// Gives a copy of the lines from `first` on, which lasts until the thread's next call.
EXPORT const Record* standin_stop_log(u64 first, u64* count) {
  static thread_local std::vector<Record> copy;
  std::lock_guard guard(driver_lock);
  listeners--;
  copy.assign(records.begin() + first, records.end());
  *count = copy.size();
  return copy.data();
}

EXPORT const char* standin_cudaGetErrorName(int code) {
#define NAME(name, number) \
  if (code == number) return "cudaError" #name;
  ERRORS(NAME)
  return "cudaErrorUnknown";
}
EXPORT const char* standin_cudaGetErrorString(int) { return last_message.c_str(); }
EXPORT int cuGetErrorName(int code, const char** name) { return *name = standin_cudaGetErrorName(code), 0; }
EXPORT int cuGetErrorString(int, const char** text) { return *text = last_message.c_str(), 0; }
RUNTIME(GetLastError)() { return Success; }

EXPORT int cuCtxGetCurrent(u64* context) { return *context = current_card + 1, 0; }
EXPORT int cuCtxGetDevice(int* card) { return *card = current_card, 0; }
RUNTIME(DriverGetVersion)(int* version) { return *version = 13050, 0; }
RUNTIME(RuntimeGetVersion)(int* version) { return *version = 13000, 0; }
RUNTIME(GetDevice)(int* card) { return call([&] { *card = current_card; }); }
RUNTIME(GetDeviceCount)(int* count) { return call([&] { *count = CARDS; }); }
RUNTIME(DeviceCanAccessPeer)(int* can, int, int) { return *can = 0, 0; }

RUNTIME(SetDevice)(int card) {
  return call([&] {
    if (card < 0 || card >= CARDS) throw Failure{InvalidDevice, "invalid device ordinal"};
    current_card = card;
  });
}

RUNTIME(DeviceGetAttribute)(int* value, int attribute, int) {
  static const std::map<int, int> attributes = {
      {1, 1024},                // MaxThreadsPerBlock
      {2, 1024},                // MaxBlockDimX
      {5, 0x7fffffff},          // MaxGridDimX
      {6, 65535},               // MaxGridDimY
      {7, 65535},               // MaxGridDimZ
      {8, PLAIN_SHARED_BYTES},  // MaxSharedMemoryPerBlock
      {10, 32},                 // WarpSize
      {16, 132},                // MultiProcessorCount
      {38, 50 << 20},           // L2CacheSize
      {39, 2048},               // MaxThreadsPerMultiProcessor
      {41, 1},                  // UnifiedAddressing
      {75, 9},                  // ComputeCapabilityMajor
      {81, 233472},             // MaxSharedMemoryPerMultiprocessor
      {82, 65536},              // MaxRegistersPerMultiprocessor
      {97, MOST_SHARED_BYTES},  // MaxSharedMemoryPerBlockOptin
  };
  *value = attributes.contains(attribute) ? attributes.at(attribute) : 0;
  return Success;
}

// The start of cudaDeviceProp. Its later fields move between CUDA's versions.
struct Properties {
  char name[256], identifiers[32];
  u64 memory_bytes, shared_bytes;
  int registers, warp_size;
  char rest[388];
};

RUNTIME(GetDeviceProperties)(Properties* properties, int card) {
  *properties = {"Stand-in", {}, capacity_of(card), PLAIN_SHARED_BYTES, 65536, 32, {}};
  return Success;
}
