#include <algorithm>

#include "arith/facts.h"
#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/walk.h"
#include "lower/passes.h"

namespace ws::lower {
namespace {

using namespace ir;

constexpr int64_t kMaxLanes = 64;

// Runs the iterations of one loop side by side.
class Vectorizer {
 public:
  Vectorizer(const For& loop, int64_t lanes) : lanes_(lanes) {
    for (int64_t k = 0; k < lanes; ++k) lanes_[k][loop.var.get()] = loop.start + k;
  }

  // Nothing unless the body is only scalar Lets and Stores to consecutive elements.
  std::optional<Block> run(const Block& body) {
    Block out;
    for (const Stmt& stmt : body) {
      const auto* let = stmt->as<Let>();
      const auto* store = stmt->as<Store>();
      if (let == nullptr && store == nullptr) return std::nullopt;
      const Expr& value = let != nullptr ? let->value : store->value;
      if (!value.dtype().is_number() || value.dtype().is_vector() || value->effect > Effect::reads)
        return std::nullopt;
      if (let != nullptr) {
        bind(*let, stmt->span, out);
      } else if (Expr target = consecutive(store->target)) {
        out.push_back(make_stmt(stmt->span, Store{target, widen(value)}));
      } else {
        return std::nullopt;
      }
    }
    return out;
  }

 private:
  void bind(const Let& let, Span span, Block& out) {
    // Index arithmetic is substituted, so that `consecutive` can see through it.
    bool is_index = let.var.dtype().is_integer() && let.value->effect == Effect::none;
    Expr var = make_var(let.var->name, let.var.dtype().with_lanes(int(lanes_.size())));
    if (!is_index) out.push_back(make_stmt(span, Let{var, widen(let.value)}));
    for (size_t k = 0; k < lanes_.size(); ++k) {
      Expr value = is_index ? substitute(let.value, lanes_[k]) : lane(var, int64_t(k));
      lanes_[k][let.var.get()] = value;
    }
  }

  // The one vector Load that a Load makes across the lanes, or null.
  Expr consecutive(const Expr& access) const {
    if (access[1]->effect > Effect::reads || !substitute(access[0], lanes_[0]).same_as(access[0]))
      return {};
    Expr first = substitute(access[1], lanes_[0]);
    for (size_t k = 1; k < lanes_.size(); ++k) {
      Expr next = substitute(access[1], lanes_[k]);
      if (!is_int(facts_.simplify(unwidened(next) - unwidened(first)), int64_t(k))) return {};
    }
    return load(access.dtype().with_lanes(int(lanes_.size())), access[0], first);
  }

  // An offset's low 32 bits. An index that is in bounds has not wrapped, so these show its step.
  static Expr unwidened(const Expr& offset) {
    bool arithmetic = offset.op() == Op::Add || offset.op() == Op::Sub || offset.op() == Op::Mul;
    if (arithmetic) return binary(offset.op(), unwidened(offset[0]), unwidened(offset[1]));
    return offset.op() == Op::Cast && offset[0].dtype() == dtypes::i32 ? offset[0]
                                                                       : cast(offset, dtypes::i32);
  }

  Expr widen(const Expr& e) const {
    if (e.op() == Op::Load) {
      if (Expr vector = consecutive(e)) return vector;
    }
    // `and` and `or` stay lane by lane: their right side may be a guarded load.
    bool pointwise = (is_binary(e.op()) && e.op() < Op::And) ||
                     (e.op() >= Op::Not && e.op() <= Op::Cast) || e.op() == Op::Select;
    if (pointwise) return map_args(e, [&](const Expr& arg) { return widen(arg); });
    std::vector<Expr> each;
    each.reserve(lanes_.size());
    for (const Bindings& values : lanes_) each.push_back(substitute(e, values));
    return make_vector(std::move(each));
  }

  std::vector<Bindings> lanes_;
  arith::Facts facts_;
};

}  // namespace

void vectorize_loops(Function& function) {
  auto lower_loops = [](bool on_device) {
    return [=](const Stmt& stmt, Block& out) {
      const auto* loop = stmt->as<For>();
      if (loop == nullptr || loop->kind != For::vectorized) return out.push_back(stmt);
      int64_t lanes = as_int(arith::Facts().simplify(loop->stop - loop->start)).value_or(0);
      bool fits = lanes > 1 && lanes <= kMaxLanes && is_int(loop->step, 1) &&
                  loop->start->effect == Effect::none;
      if (auto body = on_device && fits ? Vectorizer(*loop, lanes).run(loop->body) : std::nullopt) {
        out.insert(out.end(), body->begin(), body->end());
        return;
      }
      For unrolled = *loop;
      unrolled.kind = For::unrolled;
      out.push_back(make_stmt(stmt->span, std::move(unrolled)));
    };
  };
  function.host = rewrite(function.host, lower_loops(false));
  function.device = rewrite(function.device, lower_loops(true));
}

}  // namespace ws::lower
