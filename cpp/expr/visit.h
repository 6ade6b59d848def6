#pragma once

#include <functional>
#include <unordered_map>

#include "expr/expr.h"

namespace ws {

// Calls `action` on every node, parents first. A null expression has no nodes.
void visit(const Expr& e, const std::function<void(const Expr&)>& action);
bool contains(const Expr& e, const std::function<bool(const Expr&)>& wanted);

// Rebuilds `e` from its leaves up: `change` gets each node over its already changed arguments.
Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& change);
// `e` over `change` of each of its own arguments.
Expr map_args(const Expr& e, const std::function<Expr(const Expr&)>& change);

// Values for variables. With a constant for every variable, `substitute` evaluates.
using Bindings = std::unordered_map<const ExprNode*, Expr>;
Expr substitute(const Expr& e, const Bindings& bindings);

// The variable that a pointer is derived from by offsets and reinterpretation, or null.
Expr root_of(const Expr& pointer);

}  // namespace ws
