#include "tile/dispatch/element_functions.h"

#include <unordered_set>

#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/intrinsic.h"
#include "ir/walk.h"
#include "support/error.h"
#include "tile/elementwise/operation.h"

namespace ws::tile {
namespace {

constexpr uint32_t kMaxElementFunctionSize = 20'000;

CompileError not_a_value() {
  return CompileError(
             "a function of a tile's elements may only assign to its own names, branch "
             "and return")
      .help("leave out stores, instructions and calls with effects, and loop with T.static");
}

// What a statement holds, at any depth.
struct Contents {
  bool calls = false;
  bool elements = false;  // Outside tile calls.
};
using Survey = std::unordered_map<const ir::StmtNode*, Contents>;

// Notes in `survey` the statements that compute with elements.
Contents contents_of(const ir::Block& block, Survey& survey) {
  Contents all;
  auto add = [](Contents& to, Contents more) {
    to = {to.calls || more.calls, to.elements || more.elements};
  };
  for (const ir::Stmt& stmt : block) {
    Contents own{.calls = stmt->as<ir::TileCall>() != nullptr};
    ir::visit_exprs(stmt, [&](const Expr& e) {
      if (!own.calls) {
        own.elements = own.elements || ir::is_per_element(e);
      } else if (e->effect > Effect::reads && ir::is_per_element(e)) {
        at_span(stmt->span, [] { throw not_a_value(); });
      }
    });
    for (const ir::Block* inner : ir::blocks_of(stmt)) add(own, contents_of(*inner, survey));
    if (own.elements) survey[stmt.get()] = own;
    add(all, own);
  }
  return all;
}

// Runs the statements of one block's functions on expressions in place of values.
class ElementFunctions {
 public:
  explicit ElementFunctions(const Survey& survey) : survey_(survey) {}

  ir::Block inlined(const ir::Block& block) {
    ir::Block out;
    for (const ir::Stmt& stmt : block) at_span(stmt->span, [&] { take(stmt, out); });
    if (is_open_) {
      throw CompileError("an element of a tile is used outside a tile call", block.back()->span);
    }
    return out;
  }

 private:
  void take(const ir::Stmt& stmt, ir::Block& out) {
    check_unspent(stmt);
    const auto* let = stmt->as<ir::Let>();
    const auto* alloc = stmt->as<ir::Alloc>();
    if (alloc != nullptr && alloc->scalar && alloc->buffer->space() == Space::local)
      scalars_.insert(alloc->buffer->data.get());
    // One that holds a tile call may get its elements from that.
    auto found = survey_.find(stmt.get());
    is_open_ = is_open_ || (found != survey_.end() && !found->second.calls);
    if (stmt->as<ir::TileCall>() != nullptr) {
      out.push_back(ir::map_exprs(stmt, [&](const Expr& e) { return operand(e); }));
      for (const auto& [name, value] : values_) spent_.insert(name);
      values_.clear();
      is_open_ = false;
    } else if (!is_open_ || alloc != nullptr) {
      out.push_back(ir::map_blocks(
          stmt, [&](const ir::Block& inner) { return ElementFunctions(survey_).inlined(inner); }));
    } else if (let != nullptr && !ir::is_per_element(value_of(let->value))) {
      out.push_back(ir::map_exprs(stmt, [&](const Expr& e) { return value_of(e); }));
    } else {
      execute(stmt);
    }
  }

  void check_unspent(const ir::Stmt& stmt) const {
    if (spent_.empty()) return;
    ir::visit({stmt}, [&](const ir::Stmt& inner) {
      ir::visit_exprs(inner, [&](const Expr& root) {
        if (contains(root, [&](const Expr& e) { return spent_.contains(e.get()); }))
          throw CompileError("this uses a value that a tile call computes for each element");
      });
    });
  }

  void execute(const ir::Stmt& stmt) {
    if (const auto* let = stmt->as<ir::Let>()) {
      values_[let->var.get()] = value_of(let->value);
    } else if (const auto* alloc = stmt->as<ir::Alloc>(); alloc != nullptr && alloc->scalar) {
      scalars_.insert(alloc->buffer->data.get());
      values_[alloc->buffer->data.get()] = make_int(0, alloc->buffer->dtype);
    } else if (const auto* store = stmt->as<ir::Store>();
               store != nullptr && scalars_.contains(store->target[0].get())) {
      if (!is_int(store->target[1], 0)) throw not_a_value();
      stored_[store->target[0].get()] = store->target;
      values_[store->target[0].get()] = value_of(store->value);
    } else if (const auto* branch = stmt->as<ir::If>()) {
      execute(*branch);
    } else if (stmt->as<ir::View>() == nullptr) {
      throw not_a_value();
    }
  }

  void execute(const ir::If& branch) {
    Expr condition = value_of(branch.condition);
    Bindings before = values_;
    auto after = [&](const ir::Block& arm) {
      values_ = before;
      for (const ir::Stmt& stmt : arm) at_span(stmt->span, [&] { execute(stmt); });
      return values_;
    };
    Bindings then = after(branch.then);
    Bindings otherwise = after(branch.otherwise);
    values_ = before;
    for (const auto& [name, unchanged] : stored_) {
      Expr a = then.contains(name) ? then[name] : unchanged;
      Expr b = otherwise.contains(name) ? otherwise[name] : unchanged;
      if (then.contains(name) || otherwise.contains(name))
        values_[name] = a.same_as(b) ? a : if_then_else(condition, a, b);
    }
  }

  Expr value_of(const Expr& root) const {
    if (root->effect > Effect::reads) throw not_a_value();
    Expr value = rewrite(root, [&](const Expr& e) {
      bool is_scalar = e.op() == Op::Load && scalars_.contains(e[0].get());
      auto found = values_.find(is_scalar ? e[0].get() : e.get());
      if (e.op() == Op::Address && values_.contains(e[0].get())) throw not_a_value();
      if (found == values_.end() || scalars_.contains(e.get())) return e;
      if (found->second.dtype() != e.dtype()) throw not_a_value();
      return found->second;
    });
    if (value->size <= kMaxElementFunctionSize) return value;
    throw CompileError(format("written out, this function of a tile's elements has more than {} "
                              "operations",
                              kMaxElementFunctionSize))
        .help("split it over several calls");
  }

  Expr operand(const Expr& e) const {
    bool is_computed = contains(e, [&](const Expr& part) { return values_.contains(part.get()); });
    return is_computed ? value_of(e) : e;
  }

  const Survey& survey_;
  bool is_open_ = false;  // A function has begun, and its tile call is yet to come.
  std::unordered_set<const ExprNode*> scalars_;  // The storage of those that this block declares.
  Bindings values_;                              // By variable, or by a scalar's storage.
  Bindings stored_;                              // The Load of each scalar that has been assigned.
  std::unordered_set<const ExprNode*> spent_;    // Those whose values went into an earlier call.
};

}  // namespace

ir::Block with_element_functions_inlined(const ir::Block& block) {
  Survey survey;
  return contents_of(block, survey).elements ? ElementFunctions(survey).inlined(block) : block;
}

}  // namespace ws::tile
