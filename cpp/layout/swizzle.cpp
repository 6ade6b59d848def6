#include "layout/swizzle.h"

#include "expr/ops.h"
#include "support/error.h"

namespace ws::layout {

void Swizzle::check() const {
  if (per_element < 0 || swizzle_len < 0 || atom_len < swizzle_len) {
    throw CompileError(
        format("a swizzle needs per_element >= 0 and atom_len >= swizzle_len >= 0, but they are "
               "{}, {} and {}",
               per_element, atom_len, swizzle_len));
  }
  int64_t bits = int64_t{per_element} + swizzle_len + atom_len;
  if (bits > 30) {
    throw CompileError(
        format("this swizzle repeats every 2**{} elements; the limit is 2**30", bits));
  }
}

int64_t Swizzle::operator()(int64_t position) const {
  int64_t low_field = ((int64_t{1} << swizzle_len) - 1) << per_element;
  return position ^
         (inner ? (position >> atom_len) & low_field : (position & low_field) << atom_len);
}

// Written as a correction to the sum, and not as an XOR of all of it, so that the simplifier can
// reduce each field and leave the rest of an unrolled access as a constant offset.
Expr Swizzle::operator()(const Expr& position) const {
  if (swizzle_len == 0) return position;
  if (auto known = as_int(position)) return make_int((*this)(*known), position.dtype());
  auto field = [&](int64_t weight) {
    return floormod(floordiv(position, weight), int64_t{1} << swizzle_len);
  };
  int64_t changed = inner ? run() : run() << atom_len;
  return position + ((field(run()) ^ field(run() << atom_len)) - field(changed)) * changed;
}

}  // namespace ws::layout
