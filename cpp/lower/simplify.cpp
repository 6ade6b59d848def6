#include "expr/ops.h"
#include "ir/learn.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "support/error.h"

namespace ws::lower {
namespace {

using namespace ir;

class Simplifier {
 public:
  void run(Function& function) {
    learn_sizes(facts_, function);
    for (const Stmt& stmt : function.host) learn(facts_, stmt);
    function.device = simplified(function.device);
  }

 private:
  Block simplified(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) at_span(stmt->span, [&] { append(stmt, out); });
    return out;
  }

  Block simplified(const Block& block, const Expr& condition) {
    Assuming scope(facts_, condition);
    return simplified(block);
  }

  void append(const Stmt& original, Block& out) {
    // The facts do not yet know what this statement declares, so they leave it alone.
    Stmt stmt = map_exprs(original, [&](const Expr& e) { return facts_.simplify(e); });
    learn(facts_, stmt);
    const auto* branch = stmt->as<If>();
    if (branch == nullptr) {
      return out.push_back(map_blocks(stmt, [&](const Block& inner) { return simplified(inner); }));
    }
    const Expr& condition = branch->condition;
    if (auto taken = as_int(condition)) {
      Block body = simplified(*taken != 0 ? branch->then : branch->otherwise);
      out.insert(out.end(), body.begin(), body.end());
      return;
    }
    out.push_back(make_stmt(stmt->span, If{condition, simplified(branch->then, condition),
                                           simplified(branch->otherwise, logical_not(condition))}));
  }

  arith::Facts facts_;
};

}  // namespace

void simplify(Function& function) { Simplifier().run(function); }

}  // namespace ws::lower
