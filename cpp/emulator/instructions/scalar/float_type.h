// How floating-point instructions read their operands and round their results.
//
// They compute in double. That is exact or rounds harmlessly for every narrower format: twice in
// one direction is the same as once, and 53 bits are enough to round a sum, product, quotient or
// root of 24-bit numbers to nearest twice. Only `fma` needs more care.
#pragma once

#include <bit>
#include <cmath>
#include <optional>
#include <string_view>

#include "emulator/instructions/scalar/lanewise.h"
#include "support/float_format.h"

namespace ws::emulator {

// A float type with the modifiers that act on each of its elements.
struct FloatType {
  const FloatFormat* format;
  Type storage;   // Immediates are encoded as this.
  int count = 1;  // Elements in a register, the first in the low bits.
  Rounding rounding = Rounding::nearest_even;
  Overflow overflow = Overflow::ieee;
  bool ftz = false;
  bool sat = false;
  bool relu = false;

  bool is(const FloatFormat& other) const { return format == &other; }
  // Whether the host's `float` arithmetic, with `Single`, gives the answer.
  bool is_native() const {
    return storage == Type::f32 && rounding == Rounding::nearest_even && !sat;
  }

  double read(Bits bits, int index = 0) const;
  // `value` as element `index`, with the other elements zero.
  Bits write(double value, int index = 0) const;
};

// The type that a modifier such as "bf16x2" or "e4m3x2" names.
std::optional<FloatType> parse_float_type(std::string_view name);

// Takes .rn, .rz, .rm or .rp.
std::optional<Rounding> accept_rounding(Decoder& in);

// Runs `execute` with the host's arithmetic in a directed rounding mode.
Execute with_host_rounding(Rounding rounding, Execute execute);

// Reads and writes `f32` without leaving single precision or branching: the common, fast case.
class Single {
 public:
  explicit constexpr Single(bool ftz) : kept_if_subnormal_(ftz ? 0x80000000U : ~0U) {}

  float read(Bits bits) const { return std::bit_cast<float>(flush(bits)); }
  Bits write(float value) const {
    return std::isnan(value) ? formats::f32.canonical_nan() : flush(std::bit_cast<uint32_t>(value));
  }

 private:
  uint32_t flush(uint32_t bits) const {
    return bits & ((bits & 0x7f800000U) == 0 ? kept_if_subnormal_ : ~0U);
  }

  uint32_t kept_if_subnormal_;
};

// What `min` and `max` make of two floats, which `tcgen05.ld.red` shares.
struct Extremum {
  bool is_max = false;
  bool propagates_nan = false;
  bool absolute = false;

  template <class Real>
  Real operator()(Real a, Real b) const {
    if (absolute) a = std::fabs(a), b = std::fabs(b);
    // Without branches, which the data would make unpredictable.
    bool a_is_less = (a < b) | ((a == b) & std::signbit(a));
    bool a_is_nan = std::isnan(a), b_is_nan = std::isnan(b);
    bool takes_a = a_is_nan | b_is_nan ? a_is_nan == propagates_nan : a_is_less != is_max;
    return takes_a ? a : b;
  }
};

}  // namespace ws::emulator
