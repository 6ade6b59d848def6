// Traversals that work on every kind of statement.
#pragma once

#include <functional>

#include "ir/stmt.h"

namespace ws::ir {

// The variables that `stmt` declares.
std::vector<Expr> declared(const Stmt& stmt);

// `stmt` over `change` of each of its own expressions, declared variables included, but not those
// of the statements inside it; itself if none changes. Null expressions are left out.
Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& change);
void visit_exprs(const Stmt& stmt, const std::function<void(const Expr&)>& action);

// The blocks directly inside `stmt`.
std::vector<const Block*> blocks_of(const Stmt& stmt);
// `stmt` over `change` of each of them; itself if none changes.
Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& change);

// Calls `action` on every statement, parents first. A CompileError is placed at the statement.
void visit(const Block& block, const std::function<void(const Stmt&)>& action);
// Replaces each statement, innermost first, with what `change` appends to its second argument.
Block rewrite(const Block& block, const std::function<void(const Stmt&, Block&)>& change);

// The Loads that `stmt` itself may write: a Store's target, an instruction's destinations, and
// the arguments of raw CUDA, which may take them by reference.
std::vector<Expr> written(const Stmt& stmt);

}  // namespace ws::ir
