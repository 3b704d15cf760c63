// What the engine, a compiled kernel and runtime.py share.
typedef long long int64;
typedef unsigned long long uint64;

// A kernel's argument or one of its shared arrays. runtime.py mirrors the layout.
struct Operand {
  const char* name;
  char* data;
  int64 bytes;
  int64 shape[3];
  int64 scalar;            // The bits of an argument that is not an array.
  int64 is_shared;
  int64 first_cell;        // Of the race detector. Overlapping arrays share cells.
  int64 cell_shift;        // A cell covers 1 << cell_shift bytes.
  unsigned char* written;  // A flag for each byte, or null if all are written.
  int64 accesses;          // By all threads, and by those of the busiest block.
  int64 most_accesses;
  int64 sectors;           // Of 32 bytes, each once for a block between two barriers.
};

enum Access { READ, WRITE, ATOMIC };
enum Wait { FINISHED, RETURNED, SYNCTHREADS, SYNCWARP, SHUFFLE };

struct Dimension {
  unsigned x;
};

extern "C" {
extern Dimension threadIdx, blockIdx, blockDim, gridDim;
extern uint64 call_path;  // Tells apart the callers of a function that synchronises.
extern bool has_returned;
void check_access(const Operand*, const void* address, int bytes, Access);
[[noreturn]] void out_of_bounds(const Operand*, int64 index, int axis, int64 length);
void wait_for_others(Wait, int site, unsigned mask);
uint64 exchange(int site, unsigned mask, uint64 value, int source_lane);
unsigned vote(int site, unsigned mask, bool condition);
}
