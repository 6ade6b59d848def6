// Arithmetic functions. They work lane by lane, and on narrow floats by way of float32.
#include "ir/intrinsics/define.h"

namespace ws::ir {
namespace {

using namespace dtypes;

DType working_dtype(const Expr& x) { return x.dtype() == f64 ? f64 : f32; }

template <Word name>
Expr libm(Builder& /*b*/, const Arguments& args) {
  DType dtype = working_dtype(args[0]);
  Arguments widened = args;
  for (Expr& arg : widened) arg = cast(arg, dtype);
  std::string symbol = format("{}{}", name.text, dtype == f32 ? "f" : "");
  return cast(builtin(symbol, dtype, Effect::none, widened), args[0].dtype());
}

template <Word name>
Expr rounding(Builder& b, const Arguments& args) {
  return args[0].dtype().is_float() ? libm<name>(b, args) : args[0];
}

Expr absolute(Builder& b, const Arguments& args) {
  const Expr& x = args[0];
  if (x.dtype().is_float()) return libm<"fabs">(b, args);
  return x.dtype().is_signed() ? maximum(x, -x) : x;
}

// Under fast math, powf is exp2(y * log2(x)), which knows no negative base and no 0 ** 0.
Expr power(Builder& b, const Arguments& args) {
  if (args[0].dtype() == f64) return libm<"pow">(b, args);
  Expr x = cast(args[0], f32);
  Expr y = cast(args[1], f32);
  Expr size = b.let("size", intrinsic("abs", {x}));
  Expr is_one = logical_or(eq(y, 0), eq(size, 1));
  Expr result = b.let("result", select(is_one, make_float(1), libm<"pow">(b, {size, y})));
  Expr is_whole = b.let("is_whole", eq(intrinsic("trunc", {y}), y));
  Expr half = y * make_float(0.5);
  Expr is_odd = logical_and(is_whole, ne(intrinsic("trunc", {half}), half));
  Expr is_nan =
      logical_and(logical_and(lt(x, 0), intrinsic("isfinite", {x})), logical_not(is_whole));
  return cast(select(is_nan, make_float(__builtin_nan("")),
                     select(is_odd, intrinsic("copysign", {result, x}), result)),
              args[0].dtype());
}

Expr sigmoid(Builder& /*b*/, const Arguments& args) {
  Expr x = cast(args[0], working_dtype(args[0]));
  return cast(binary(Op::Div, 1, 1 + intrinsic("exp", {-x})), args[0].dtype());
}

Expr fused(Builder& b, const Arguments& args) {
  DType dtype = args[0].dtype();
  if (dtype != f16 && dtype != bf16) return libm<"fma">(b, args);
  // Going through float32 would round twice.
  Arguments bits = args;
  for (Expr& arg : bits) arg = reinterpret(arg, u16);
  return reinterpret(ptx_value(b, dtype == f16 ? "fma.rn.f16" : "fma.rn.bf16", u16, bits), dtype);
}

template <Word spelling>
Expr approximation(Builder& b, const Arguments& args) {
  return ptx_value(b, spelling.text, f32, args);
}

// The least power of two that is not below the magnitude, from e8m0's smallest, 2^-127, on.
Expr ceil_power_of_two(Builder& b, const Arguments& args) {
  constexpr int kSmallest = 0x400000, kMantissa = 0x7FFFFF, kInfinity = 0x7F800000;
  Expr bits = b.let("bits", reinterpret(args[0], u32) & (kInfinity | kMantissa));
  Expr power = select(le(bits, kSmallest), bits32(kSmallest), (bits + kMantissa) & kInfinity);
  return reinterpret(select(le(bits, kInfinity), power, bits), f32);
}

// Philox4x32-10, of Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3". Each word is
// a scalar function, so that it can stand in a tile's operand or a vectorized loop. The CUDA
// compiler shares the rounds between the words of one counter.
Expr philox_word(Builder& b, const Arguments& args) {
  constexpr int kRounds = 10;
  constexpr int64_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57};
  constexpr uint32_t kKeySteps[] = {0x9E3779B9, 0xBB67AE85};
  auto low = [](const Expr& x) { return cast(x, u32); };
  auto high = [](const Expr& x) { return cast(x >> 32, u32); };
  Arguments words{low(args[1]), high(args[1]), bits32(0), bits32(0)};
  for (uint32_t round = 0; round < kRounds; ++round) {
    Expr first = b.let("product", cast(words[0], u64) * kMultipliers[0]);
    Expr second = b.let("product", cast(words[2], u64) * kMultipliers[1]);
    words = {high(second) ^ words[1] ^ (low(args[0]) + uint32_t{round * kKeySteps[0]}), low(second),
             high(first) ^ words[3] ^ (high(args[0]) + uint32_t{round * kKeySteps[1]}), low(first)};
  }
  return words[constant(args[2]) & 3];
}

template <Op op>
Expr compare_with_infinity(Builder& /*b*/, const Arguments& args) {
  DType dtype = working_dtype(args[0]);
  return binary(op, intrinsic("abs", {cast(args[0], dtype)}), make_float(__builtin_inf(), dtype));
}

// The bits of an integer, zero-extended to a width that the hardware counts in.
Expr counted_bits(const Expr& x) {
  DType dtype = x.dtype();
  if (!dtype.is_integer() || dtype.bits > 64)
    throw CompileError(format("cannot count the bits of {}", dtype));
  return cast(cast(x, {DType::UInt, dtype.bits}), dtype.bits == 64 ? u64 : u32);
}

Expr popcount(Builder& /*b*/, const Arguments& args) {
  Expr bits = counted_bits(args[0]);
  return cast(builtin(bits.dtype() == u64 ? "__popcll" : "__popc", i32, Effect::none, {bits}),
              args[0].dtype());
}

Expr leading_zeros(Builder& /*b*/, const Arguments& args) {
  Expr bits = counted_bits(args[0]);
  return builtin(bits.dtype() == u64 ? "__clzll" : "__clz", i32, Effect::none, {bits}) -
         (bits.dtype().bits - args[0].dtype().bits);
}

constexpr std::string_view kUnary = "F x -> F";
constexpr std::string_view kBinary = "F x, F y -> F";

constexpr Intrinsic kMathIntrinsics[] = {
    {"exp", kUnary, pure, libm<"exp">},
    {"exp2", kUnary, pure, libm<"exp2">},
    {"exp10", kUnary, pure, libm<"exp10">},
    {"log", kUnary, pure, libm<"log">},
    {"log2", kUnary, pure, libm<"log2">},
    {"log10", kUnary, pure, libm<"log10">},
    {"log1p", kUnary, pure, libm<"log1p">},
    {"sqrt", kUnary, pure, libm<"sqrt">},
    {"rsqrt", kUnary, pure, libm<"rsqrt">},
    {"erf", kUnary, pure, libm<"erf">},
    {"sin", kUnary, pure, libm<"sin">},
    {"cos", kUnary, pure, libm<"cos">},
    {"tan", kUnary, pure, libm<"tan">},
    {"asin", kUnary, pure, libm<"asin">},
    {"acos", kUnary, pure, libm<"acos">},
    {"atan", kUnary, pure, libm<"atan">},
    {"sinh", kUnary, pure, libm<"sinh">},
    {"cosh", kUnary, pure, libm<"cosh">},
    {"tanh", kUnary, pure, libm<"tanh">},
    {"asinh", kUnary, pure, libm<"asinh">},
    {"acosh", kUnary, pure, libm<"acosh">},
    {"atanh", kUnary, pure, libm<"atanh">},
    {"sigmoid", kUnary, pure, sigmoid},
    {"pow", kBinary, pure, power},
    {"atan2", kBinary, pure, libm<"atan2">},
    {"hypot", kBinary, pure, libm<"hypot">},
    {"fmod", kBinary, pure, libm<"fmod">},
    {"copysign", kBinary, pure, libm<"copysign">},
    {"fma", "F x, F y, F z -> F", pure, fused},
    {"abs", "T x -> T", pure, absolute},
    {"floor", "T x -> T", pure, rounding<"floor">},
    {"ceil", "T x -> T", pure, rounding<"ceil">},
    {"trunc", "T x -> T", pure, rounding<"trunc">},
    // Halves go to the even neighbour, as in Python and NumPy.
    {"round", "T x -> T", pure, rounding<"rint">},
    {"nearbyint", "T x -> T", pure, rounding<"rint">},
    {"ceil_power_of_two", kUnary, pure, ceil_power_of_two},
    {"isnan", "F x -> bool", pure, [](Builder&, const Arguments& a) { return ne(a[0], a[0]); }},
    {"isinf", "F x -> bool", pure, compare_with_infinity<Op::Eq>},
    {"isfinite", "F x -> bool", pure, compare_with_infinity<Op::Lt>},
    {"popcount", "T x -> T", pure, popcount},
    {"clz", "T x -> int32", pure, leading_zeros},
    {"philox_word", "uint64 seed, uint64 counter, const word -> uint32", pure, philox_word},
    {"cuda.ffs_u32", "uint32 value -> int32", pure,
     [](Builder&, const Arguments& a) { return builtin("__ffs", i32, pure, a); }},
    {"cuda.exp2_approx", "float32 x -> float32", pure, approximation<"ex2.approx.ftz.f32">},
    {"cuda.tanh_approx", "float32 x -> float32", pure, approximation<"tanh.approx.f32">},
    {"cuda.rcp_approx", "float32 x -> float32", pure, approximation<"rcp.approx.ftz.f32">},
    {"cuda.fdividef", "float32 x, float32 y -> float32", pure,
     [](Builder&, const Arguments& a) { return builtin("__fdividef", f32, pure, a); }},
};

}  // namespace

std::span<const Intrinsic> math_intrinsics() { return kMathIntrinsics; }

}  // namespace ws::ir
