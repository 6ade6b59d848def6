#pragma once

#include <memory>

#include "expr/expr.h"

namespace ws::arith {

// What is known about integer variables at one point of a program.
//
// Every answer holds under wraparound. Nothing is remembered about memory, and floats are left as
// they are. Answers are cached until the facts next change, so asking about each node of a tree
// takes linear time in all.
class Facts {
 public:
  Facts();
  Facts(Facts&&) noexcept;
  Facts& operator=(Facts&&) noexcept;
  ~Facts();

  // `var` equals `value`, which may read memory: ranges and divisibility pass through.
  void bind(const Expr& var, const Expr& value);
  // min <= var < stop, where both bounds have the variable's dtype.
  void bind_range(const Expr& var, const Expr& min, const Expr& stop);
  // `condition` holds until the matching `forget`. Assumptions nest.
  void assume(const Expr& condition);
  void forget();

  // An expression with the same value, dtype and effects. Takes any expression.
  Expr simplify(const Expr& e) const;
  bool proves(const Expr& condition) const;
  // Whether an integer expression provably lies in [min, max].
  bool within(const Expr& e, int64_t min, int64_t max) const;
  // Whether the Add, Sub or Mul at the root of `e` may leave its dtype's range.
  bool may_wrap(const Expr& e) const;
  // The largest power of two, up to 2^30, that provably divides `e`.
  int64_t alignment(const Expr& e) const;
  // Whether a positive `divisor` provably divides `e`.
  bool divides(int64_t divisor, const Expr& e) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ws::arith
