// Modules, their kernels, and launches.
#include <fnmatch.h>

#include "driver.h"

struct Module {
  std::string ptx;
  int card;
};

struct Function {
  const Kernel* kernel;
  std::string name;
  int card;
  u32 most_dynamic_bytes;
};

extern "C" {
// Set by Python, which translates and compiles. Gives null after printing why not.
const Kernel* (*standin_load_kernel)(const char* ptx, const char* name);
// If set, only the kernels whose names match this pattern are run.
const char* standin_kept_kernels;
}

static bool is_skipped(const char* name) {
  const char* kept = standin_kept_kernels;
  return kept && (!*kept || fnmatch(kept, name, FNM_EXTMATCH));
}

EXPORT int cuModuleLoadData(Module** module, const char* image) {
  return call([&] {
    if (!strstr(image, ".version")) throw Failure{InvalidValue, "the stand-in runs PTX, and not machine code"};
    *module = new Module{image, current_card};
    note("module", 0, current_card);
  });
}

EXPORT int cuModuleUnload(Module* module) { return delete module, 0; }

EXPORT int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  const Kernel* kernel = standin_load_kernel(module->ptx.c_str(), name);
  return call([&] {
    if (!kernel) throw Failure{SymbolNotFound, std::string("could not load ") + name};
    *function = new Function{kernel, name, module->card, u32(PLAIN_SHARED_BYTES - kernel->static_shared_bytes)};
  });
}

enum Attribute { MostThreads, StaticSharedBytes, MostDynamicBytes = 8 };

EXPORT int cuFuncGetAttribute(int* value, Attribute attribute, Function* function) {
  *value = attribute == MostThreads         ? function->kernel->most_threads
           : attribute == StaticSharedBytes ? function->kernel->static_shared_bytes
           : attribute == MostDynamicBytes  ? function->most_dynamic_bytes
                                            : 0;
  return Success;
}

EXPORT int cuFuncSetAttribute(Function* function, Attribute attribute, u32 value) {
  return call([&] {
    if (attribute != MostDynamicBytes) return;
    if (u64(value) + function->kernel->static_shared_bytes > MOST_SHARED_BYTES)
      throw Failure{InvalidValue, function->name + " asks for more shared memory than there is"};
    function->most_dynamic_bytes = value;
  });
}

// Give the device address that an argument starts with, as a pointer or an array does.
static u64 address_in(const u64* argument, u32 bytes) {
  bool is_empty_array = bytes >= 16 && !argument[1];
  return bytes >= 8 && !is_empty_array && card_of(*argument) >= 0 ? *argument : 0;
}

EXPORT int cuLaunchKernel(Function* function, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x, u32 block_y,
                          u32 block_z, u32 shared_bytes, u64 stream, void** arguments, void**) {
  return call([&] {
    const Kernel& kernel = *function->kernel;
    auto require = [&](bool holds, Code code, const char* otherwise) {
      if (!holds) throw Failure{code, function->name + otherwise};
    };
    u64 threads = u64(block_x) * block_y * block_z;
    require(function->card == current_card, InvalidResourceHandle, " was loaded on another card");
    require(threads && threads <= kernel.most_threads, InvalidValue, " cannot have that many threads");
    require(grid_x - 1 < 0x7fffffff && grid_y - 1 < 65535 && grid_z - 1 < 65535, InvalidValue,
            " cannot have that many blocks");
    require(shared_bytes <= function->most_dynamic_bytes, InvalidValue, " cannot have that much shared memory");

    Record record = {"kernel", function->name.c_str(), shared_bytes, 0, 0, 0,
                     {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}};
    std::vector<u64> addresses, starts;
    std::vector<__int128> values;  // A copy, as a graph outlives the caller's arguments.
    for (u32 index = 0; index < kernel.parameter_count; index++) {
      u32 bytes = kernel.parameter_bytes[index];
      starts.push_back(values.size());
      values.resize(values.size() + (bytes + 15) / 16);
      memcpy(&values[starts.back()], arguments[index], bytes);
      if (u64 address = address_in((u64*)&values[starts.back()], bytes)) {
        require(card_of(address) == current_card, IllegalAddress, " has an argument on another card");
        require(owner_of(address), IllegalAddress, " has an argument in freed memory");
        addresses.push_back(address);
      }
    }
    auto run = [&kernel, record, starts = std::move(starts), values = std::move(values)]() mutable {
      if (is_skipped(record.name)) return;
      std::vector<void*> pointers;
      for (u64 start : starts) pointers.push_back(&values[start]);
      run_grid(kernel, record, pointers.data());
    };
    submit(stream, {record, std::move(addresses), std::move(run)});
  });
}
