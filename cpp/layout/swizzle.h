#pragma once

#include "expr/expr.h"

namespace ws::layout {

// XORs one bit field of an element's position into another, to spread rows over the banks of
// shared memory. From the lowest bit up, a position is `per_element` bits that never change, then
// the low field of `swizzle_len` bits, and `atom_len` bits above that field's start, the high one.
struct Swizzle {
  int per_element = 0;
  int swizzle_len = 0;
  int atom_len = 0;
  bool inner = true;  // The high field changes the low one, as in TMA and the tensor cores.

  bool operator==(const Swizzle&) const = default;

  // Throws CompileError unless the fields are apart and within 30 bits.
  void check() const;
  // Elements that stay adjacent.
  int64_t run() const { return int64_t{1} << per_element; }
  // Elements after which the pattern repeats.
  int64_t period() const { return run() << (atom_len + swizzle_len); }
  // Every aligned block of this many elements is permuted within itself.
  int64_t block() const { return inner ? run() << swizzle_len : period(); }

  int64_t operator()(int64_t position) const;
  // `position` appears several times in the result.
  Expr operator()(const Expr& position) const;
};

}  // namespace ws::layout
