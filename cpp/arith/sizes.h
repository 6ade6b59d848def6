// Algebra on extents and strides. These count elements of something that exists, so unlike other
// integers they never wrap, and their dtypes do not matter: a uint32 n * 64 is a multiple of n.
#pragma once

#include <optional>

#include "expr/expr.h"

namespace ws::arith {

// Simplifies with no facts.
Expr simplify(const Expr& e);

// Two constants combine exactly, into an int64 if need be.
Expr size_product(const Expr& a, const Expr& b);
Expr size_sum(const Expr& a, const Expr& b);

// Whether the two are provably equal.
bool same_size(const Expr& a, const Expr& b);

// The q with a == q * b, if `b` is provably a factor of `a`.
std::optional<Expr> exact_quotient(const Expr& a, const Expr& b);

}  // namespace ws::arith
