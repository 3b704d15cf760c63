// The CUDA and CuPy names that generated kernels use. No system header: they are slow.
#include "interface.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define NAN __builtin_nanf("")
#define CUDART_INF __builtin_inf()
#define CUDART_INF_F __builtin_inff()

namespace device {

typedef int64 ptrdiff_t;

// Stands in for T&, so that every load and store is seen.
template <class T> struct Reference {
  T* address;
  const Operand* array;
  T& use(Access access) const {
    check_access(array, address, sizeof(T), access);
    return *address;
  }
  operator T() const { return use(READ); }
  void operator=(T value) const { use(WRITE) = value; }
  void operator=(const Reference& other) const { *this = T(other); }
  Reference operator&() const { return *this; }
};

template <class T> T value_of(T value) { return value; }
template <class T> T value_of(Reference<T> item) { return item; }
// Calls a template of CuPy's that needs two arguments of one type.
#define BY_VALUE(name) [](auto a, auto b) { return name(value_of(a), value_of(b)); }

inline void check_index(const Operand* array, int64 index, int axis, int64 length) {
  if (uint64(index) >= uint64(length)) out_of_bounds(array, index, axis, length);
}

// Stands in for T*, into shared memory.
template <class T> struct Pointer {
  const Operand* array;
  int64 offset;
  Reference<T> operator[](int64 index) const {
    check_index(array, offset + index, 0, array->bytes / sizeof(T));
    return {(T*)array->data + offset + index, array};
  }
  friend Pointer operator+(Pointer at, int64 by) { return {at.array, at.offset + by}; }
  friend Pointer operator+(int64 by, Pointer at) { return at + by; }
  friend Pointer operator-(Pointer at, int64 by) { return at + -by; }
  friend int64 operator-(Pointer at, Pointer other) { return at.offset - other.offset; }
};

namespace STD {
template <class... T> struct tuple {};
template <class T, class... Rest> struct tuple<T, Rest...> {
  T first;
  tuple<Rest...> rest;
};
template <class A, class B> using pair = tuple<A, B>;

inline tuple<> make_tuple() { return {}; }
template <class T, class... Rest> auto make_tuple(T first, Rest... rest) {
  return tuple<decltype(value_of(first)), decltype(value_of(rest))...>{
      value_of(first), make_tuple(rest...)};
}
template <class A, class B> auto make_pair(A a, B b) { return make_tuple(a, b); }
template <int Index, class Tuple> auto get(const Tuple& items) {
  if constexpr (Index == 0) return items.first;
  else return get<Index - 1>(items.rest);
}
}  // namespace STD

template <int> struct Dim {};

// Stands in for a length in `outer * length + inner`, so that `inner` is checked.
struct Axis {
  const Operand* array;
  int axis;
  int64 outer;
  friend Axis operator*(int64 outer, Axis own) { return {own.array, own.axis, outer}; }
  int64 operator+(int64 inner) const {
    if (axis == 1) check_index(array, outer, 0, array->shape[0]);
    check_index(array, inner, axis, array->shape[axis]);
    return outer * array->shape[axis] + inner;
  }
};

template <class T, int Axes, bool Contiguous, bool SmallIndex> struct CArray {
  T* data;
  const Operand* array;
  int first_axis;  // Not zero in a row that a kernel took from a bigger array.

  int64 length(int axis) const { return array->shape[first_axis + axis]; }
  const int64* shape() const { return array->shape + first_axis; }
  int64 size() const {
    return length(0) * (Axes > 1 ? length(1) : 1) * (Axes > 2 ? length(2) : 1);
  }
  auto get_shape() const {
    if constexpr (Axes == 1) return STD::make_tuple(length(0));
    else if constexpr (Axes == 2) return STD::make_tuple(length(0), length(1));
    else return STD::make_tuple(length(0), length(1), length(2));
  }
  Reference<T> operator[](int64 index) const {
    check_index(array, index, first_axis, Axes == 1 ? length(0) : size());
    return {data + index, array};
  }
  auto _slicing(int64 index) const {
    check_index(array, index, first_axis, length(0));
    CArray<T, Axes - 1, Contiguous, SmallIndex> row{data, array, first_axis + 1};
    row.data += index * row.size();
    return row;
  }
  template <class Tuple, int Count> auto _slicing(Tuple index, Dim<Count>) const {
    if constexpr (Count == 1) return _slicing(index.first);
    else return _slicing(index.first)._slicing(index.rest, Dim<Count - 1>());
  }
  template <class Tuple> Reference<T> _indexing(Tuple index) const {
    if constexpr (Axes == 1) return (*this)[index.first];
    else return _slicing(index.first)._indexing(index.rest);
  }
};

// Converts to whichever type the kernel's parameter has.
struct Argument {
  const Operand* operand;
  template <class T, int Axes, bool SmallIndex>
  operator CArray<T, Axes, true, SmallIndex>() const {
    return {(T*)operand->data, operand, 0};
  }
  template <class T> operator T() const {
    T value;
    __builtin_memcpy(&value, &operand->scalar, sizeof value);
    return value;
  }
};
static const Operand* all_operands;

#define ATOMIC_UPDATE(name, result)                                \
  template <class T, class V> T name(Reference<T> item, V given) { \
    T value = given, &cell = item.use(ATOMIC), old = cell;         \
    cell = result;                                                 \
    return old;                                                    \
  }
ATOMIC_UPDATE(atomicAdd, old + value)
ATOMIC_UPDATE(atomicSub, old - value)
ATOMIC_UPDATE(atomicAnd, old & value)
ATOMIC_UPDATE(atomicOr, old | value)
ATOMIC_UPDATE(atomicXor, old ^ value)
ATOMIC_UPDATE(atomicMin, value < old ? value : old)
ATOMIC_UPDATE(atomicMax, value > old ? value : old)
ATOMIC_UPDATE(atomicExch, value)

// Lives as long as a call, to a function that synchronises, made from `site`.
struct Call {
  uint64 mark;
  explicit Call(uint64 site) : mark((site + 1) * (site + 1) * 0x9E3779B97F4A7C15ull) {
    call_path += mark;
  }
  ~Call() { call_path -= mark; }
};

enum Shuffle { FROM, UP, DOWN, XOR };
template <class V>
auto shuffle(Shuffle kind, int site, unsigned mask, V given, int operand, int width) {
  auto value = value_of(given);
  int lane = threadIdx.x % 32, first = lane & -width;
  operand &= 31;  // The hardware reads five bits.
  int source = kind == FROM ? first + operand % width
               : kind == UP ? lane - operand
               : kind == DOWN ? lane + operand
                              : lane ^ operand;
  if (source >= first + width || (kind == UP && source < first)) source = lane;
  uint64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = exchange(site, mask, bits, source);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
inline void syncwarp(int site, unsigned mask = ~0u) {
  wait_for_others(SYNCWARP, site, mask);
}
#define __syncthreads() wait_for_others(SYNCTHREADS, __COUNTER__, ~0u)
#define __syncwarp(...) syncwarp(__COUNTER__ __VA_OPT__(, ) __VA_ARGS__)
#define __shfl_sync(...) shuffle(FROM, __COUNTER__, __VA_ARGS__)
#define __shfl_up_sync(...) shuffle(UP, __COUNTER__, __VA_ARGS__)
#define __shfl_down_sync(...) shuffle(DOWN, __COUNTER__, __VA_ARGS__)
#define __shfl_xor_sync(...) shuffle(XOR, __COUNTER__, __VA_ARGS__)

inline unsigned ballot(int site, unsigned mask, bool condition) {
  return vote(site, mask, condition);
}
#define __ballot_sync(...) ballot(__COUNTER__, __VA_ARGS__)
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __clzll(int64 word) { return word ? __builtin_clzll(word) : 64; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline int64 __double_as_longlong(double x) { return __builtin_bit_cast(int64, x); }
inline double __longlong_as_double(int64 x) { return __builtin_bit_cast(double, x); }

#define UNARY(name)                                            \
  inline double name(double x) { return __builtin_##name(x); } \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name, Double, Float)                                         \
  inline double name(double x, Double y) { return __builtin_##name(x, y); } \
  inline float name##f(float x, Float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, Float y) { return __builtin_##name##f(x, y); }
#define PREDICATE(name) \
  template <class T> bool name(T x) { return __builtin_##name(value_of(x)); }
UNARY(fabs) UNARY(rint) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(sqrt) UNARY(tanh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
BINARY(pow, double, float) BINARY(copysign, double, float) BINARY(ldexp, int, int)
BINARY(fmin, double, float) BINARY(fmax, double, float) BINARY(nextafter, double, float)
PREDICATE(isnan) PREDICATE(isinf) PREDICATE(isfinite) PREDICATE(signbit)
inline double nan(const char*) { return __builtin_nan(""); }
inline float nanf(const char*) { return NAN; }

template <class A, class B> auto min(A a, B b) {
  decltype(a + b) x = a, y = b;
  return y < x || x != x ? y : x;
}
template <class A, class B> auto max(A a, B b) {
  decltype(a + b) x = a, y = b;
  return y > x || x != x ? y : x;
}

// As CuPy's: zero for an integer divided by zero.
template <class A, class B> auto _floor_divide(A a, B b) {
  typedef decltype(a + b) T;
  T x = a, y = b;
  if constexpr (T(0.5) != 0) {
    return floor(x / y);
  } else {
    if (y == 0) return T(0);
    if (y < 0 && y == T(-1)) return T(-x);  // The least integer over -1 traps on x86.
    return T(x / y - (x % y != 0 && (x < 0) != (y < 0)));
  }
}

}  // namespace device
