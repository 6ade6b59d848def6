// The normal form of integer expressions.
#pragma once

#include <vector>

#include "arith/range.h"

namespace ws::arith {

struct Term {
  Wide coefficient;
  Expr atom;  // Anything but a sum or a constant multiple; already simplified.
};

// constant + the sum of coefficient * atom, over distinct atoms in order of first appearance.
//
// The arithmetic here is exact. As the value of an expression a Sum is taken modulo 2^bits, where
// every ring identity still holds, so sums may be rearranged freely. Rules about division and
// order need the exact value, and first show that it lies in the dtype's range.
struct Sum {
  DType dtype;
  Wide constant = 0;
  std::vector<Term> terms;

  static Sum of_atom(const Expr& atom) { return {atom.dtype(), 0, {{1, atom}}}; }

  bool is_constant() const { return terms.empty(); }
  // The atom, if the sum is nothing else; otherwise null.
  Expr lone_atom() const;
  // The largest number that divides the constant and every coefficient.
  Wide content() const;

  // this + factor * other.
  Sum plus(const Sum& other, Wide factor = 1) const;
  Sum plus(Wide number) const { return {dtype, constant + number, terms}; }
  Sum times(Wide factor) const { return Sum{dtype}.plus(*this, factor); }
  // `divisor` divides the content.
  Sum over(Wide divisor) const;
  // The same value modulo 2^bits, with every number as near to zero as it can be.
  Sum wrapped() const;

  // The constant goes last, where the assembler can fold it into an address.
  Expr to_expr() const;
};

}  // namespace ws::arith
