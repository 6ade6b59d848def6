#include "ir/learn.h"

#include <algorithm>

#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/walk.h"

namespace ws::ir {
namespace {

void learn_loop(arith::Facts& facts, const For& loop) {
  if (!facts.proves(gt(loop.step, 0))) return;
  DType dtype = loop.var.dtype();
  auto step = as_int(cast(loop.step, dtype));
  if (step.value_or(0) <= 1) return facts.bind_range(loop.var, loop.start, loop.stop);
  // The index is start + step * trip, so it is as aligned as those two are.
  Expr index = make_var("index", dtype);
  facts.bind_range(index, loop.start, loop.stop);
  int64_t alignment = std::min(facts.alignment(loop.start), *step & -*step);
  facts.bind(loop.var, floordiv(index, alignment) * alignment);
}

void learn_ids(arith::Facts& facts, const Ids& ids) {
  for (size_t i = 0; i < ids.vars.size(); ++i) {
    DType dtype = ids.vars[i].dtype();
    Expr stop = ids.extents.empty() ? make_int(INT32_MAX, dtype) : cast(ids.extents[i], dtype);
    // A preferred cluster size may replace the declared one.
    if (!ids.preferred.empty()) stop = maximum(stop, cast(ids.preferred[i], dtype));
    facts.bind_range(ids.vars[i], make_int(0, dtype), stop);
  }
}

// The kernel runs only if each id has a value, so `range(cta, tiles, ctas)` counts upwards.
void learn_extents(arith::Facts& facts, const Stmt& stmt) {
  auto is_positive = [&](const Expr& extent) {
    if (extent && extent.op() == Op::Var) facts.assume(gt(extent, 0));
  };
  if (const auto* ids = stmt->as<Ids>()) std::ranges::for_each(ids->extents, is_positive);
  if (const auto* let = stmt->as<Let>()) is_positive(let->extent);
}

}  // namespace

void learn_launch(arith::Facts& facts, const KernelFunction& function) {
  for (const Param& param : function.params) {
    if (!param.buffer) continue;
    for (const Expr& extent : param.buffer->shape) {
      if (extent.op() == Op::Var) facts.assume(ge(extent, 0));
    }
  }
  Bindings renamed;  // What is asserted of another name for a size holds of the size.
  for (const Stmt& stmt : function.host) {
    learn(facts, stmt);
    if (const auto* let = stmt->as<Let>(); let && let->value && let->value.op() == Op::Var)
      renamed[let->var.get()] = substitute(let->value, renamed);
    // The one call that the host section can hold is an assertion, which each launch checks.
    if (const auto* assertion = stmt->as<Evaluate>())
      facts.assume(logical_and(assertion->value[0], substitute(assertion->value[0], renamed)));
  }
  for (const Stmt& stmt : function.device) learn_extents(facts, stmt);
}

void learn(arith::Facts& facts, const Stmt& stmt) {
  if (const auto* let = stmt->as<Let>(); let && let->var.dtype().is_integer()) {
    DType dtype = let->var.dtype();
    if (let->extent) {
      facts.bind_range(let->var, make_int(0, dtype), cast(let->extent, dtype));
    } else if (!dtype.is_vector()) {
      facts.bind(let->var, let->value);
    }
  }
  if (const auto* loop = stmt->as<For>()) learn_loop(facts, *loop);
  if (const auto* ids = stmt->as<Ids>()) learn_ids(facts, *ids);
}

Stmt map_blocks(arith::Facts& facts, const Stmt& stmt,
                const std::function<Block(const Block&)>& change) {
  const auto* branch = stmt->as<If>();
  if (branch == nullptr) return map_blocks(stmt, change);
  return map_blocks(stmt, [&](const Block& arm) {
    if (arm.empty()) return arm;
    Assuming taken(facts,
                   &arm == &branch->then ? branch->condition : logical_not(branch->condition));
    return change(arm);
  });
}

}  // namespace ws::ir
