#include "expr/visit.h"

#include <algorithm>

#include "expr/ops.h"

namespace ws {

void visit(const Expr& e, const std::function<void(const Expr&)>& action) {
  if (!e) return;
  action(e);
  for (const Expr& arg : e->args) visit(arg, action);
}

bool contains(const Expr& e, const std::function<bool(const Expr&)>& wanted) {
  if (!e) return false;
  return wanted(e) || std::any_of(e->args.begin(), e->args.end(),
                                  [&](const Expr& arg) { return contains(arg, wanted); });
}

Expr map_args(const Expr& e, const std::function<Expr(const Expr&)>& change) {
  if (!e || e->args.empty()) return e;
  std::vector<Expr> args;
  args.reserve(e->args.size());
  for (const Expr& arg : e->args) {
    args.push_back(change(arg));
    // Leave the side that is not taken alone: it may divide by zero.
    if (e.op() == Op::IfThenElse && as_int(args[0])) {
      return reinterpret(change(e[is_int(args[0], 1) ? 1 : 2]), e->type);
    }
    if (is_int(args[0], 0) && e.op() == Op::And) return args[0];
    if (is_int(args[0], 1) && e.op() == Op::Or) return args[0];
  }
  return with_args(e, std::move(args));
}

Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& change) {
  if (!e) return e;
  return change(map_args(e, [&](const Expr& arg) { return rewrite(arg, change); }));
}

Expr substitute(const Expr& e, const Bindings& bindings) {
  if (!e || bindings.empty()) return e;
  if (e.op() != Op::Var) {
    return map_args(e, [&](const Expr& arg) { return substitute(arg, bindings); });
  }
  auto found = bindings.find(e.get());
  return found == bindings.end() ? e : found->second;
}

Expr root_of(const Expr& pointer) {
  if (pointer.op() == Op::Address || pointer.op() == Op::Reinterpret) return root_of(pointer[0]);
  return pointer.op() == Op::Var && pointer.dtype().is_pointer() ? pointer : Expr();
}

}  // namespace ws
