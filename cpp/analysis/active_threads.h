// The active set: which threads reach each tile call or reduction, and which groups reach it whole.
//
// A condition made of thread ids and constants is evaluated for every thread of the CTA, so any
// spelling of a guard counts, and so does its `else`. Of any other value it is known only within
// which groups it may differ. A load gives the same value to all threads that use one address.
#pragma once

#include <array>
#include <unordered_map>

#include "analysis/thread_groups.h"
#include "ir/function.h"

namespace ws::analysis {

struct ActiveThreads {
  Threads threads;       // Those that may get here.
  Groups partial;        // Those that have threads which cannot.
  Groups unsure;         // Those that a guard which cannot be evaluated may split.
  Groups disagreeing;    // Those whose threads may give a tile call different regions of memory.
  bool exact = true;     // Every one of `threads` does get here.
  bool elected = false;  // At most one lane of each warp does.
  // The line of the innermost guard that may split a warp, a warpgroup and the CTA.
  std::array<Span, 3> guards;
  std::vector<const ir::StmtNode*> warp_guards;  // Every `if` around here that may split a warp.
  // The line of a loop, a break or a choice of values at which the lanes of a warp may part. Unlike
  // an `if` or a return, these give the lanes no place to vote on who goes on.
  std::optional<Span> uneven;

  Groups split() const { return partial | unsure; }
  // The groups of this level that threads here belong to.
  Groups groups(ir::Level level) const;
  Span guard_of(ir::Level level) const;
};

// Whether an expression of `stmt` itself calls `ir::kWarpReduce` or `ir::kCtaReduce`.
bool has_reduction(const ir::Stmt& stmt);

// For each tile call and each statement that has a reduction. `block` is the CTA's size in each
// dimension; one that is not a constant is taken to be the largest.
using ActiveThreadsMap = std::unordered_map<const ir::StmtNode*, ActiveThreads>;
ActiveThreadsMap find_active_threads(const ir::KernelFunction& function,
                                     const std::array<Expr, 3>& block);

}  // namespace ws::analysis
