// Intervals of mathematical integers, wide enough to show that a 64-bit operation wraps.
#pragma once

#include "expr/expr.h"

namespace ws::arith {

using Wide = __int128;

// Both ends are included.
struct Range {
  Wide min = 0;
  Wide max = 0;

  bool within(const Range& outer) const { return outer.min <= min && max <= outer.max; }
  bool contains(Wide value) const { return min <= value && value <= max; }
  bool is_point() const { return min == max; }
};

// A result too large for any dtype comes back as a range that fits none.
Range operator+(const Range& a, const Range& b);
Range operator-(const Range& a, const Range& b);
Range operator*(const Range& a, const Range& b);
Range hull(const Range& a, const Range& b);

// Scalar integers of up to 64 bits: the only values that the simplifier does algebra on.
constexpr bool is_word(DType dtype) {
  return dtype.is_integer() && dtype.bits <= 64 && !dtype.is_vector();
}
// Every value of a word or of a bool.
Range range_of(DType dtype);

// The number that an integer constant stands for, and the constant for a number modulo 2^bits.
Wide value_of(const Expr& constant);
Expr make_constant(Wide value, DType dtype);

Wide floor_div(Wide a, Wide b);
Wide floor_mod(Wide a, Wide b);
Wide gcd(Wide a, Wide b);
constexpr bool is_power_of_two(Wide value) { return value > 0 && (value & (value - 1)) == 0; }

}  // namespace ws::arith
