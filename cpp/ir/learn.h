// What declarations tell the simplifier.
#pragma once

#include "arith/facts.h"
#include "ir/function.h"

namespace ws::ir {

// Symbolic extents are not negative.
void learn_sizes(arith::Facts& facts, const Function& function);
// The ranges of the variables that `stmt` declares.
void learn(arith::Facts& facts, const Stmt& stmt);

// Assumes a condition for as long as it lives.
class Assuming {
 public:
  Assuming(arith::Facts& facts, const Expr& condition) : facts_(facts) { facts.assume(condition); }
  ~Assuming() { facts_.forget(); }
  Assuming(const Assuming&) = delete;
  Assuming& operator=(const Assuming&) = delete;

 private:
  arith::Facts& facts_;
};

}  // namespace ws::ir
