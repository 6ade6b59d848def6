#include "analysis/active_threads.h"

#include "analysis/uniformity.h"
#include "expr/visit.h"
#include "ir/intrinsic.h"
#include "ir/walk.h"

namespace ws::analysis {
namespace {

using namespace ir;

constexpr Level kLevels[] = {Level::warp, Level::warpgroup, Level::cta};

// Where a condition may hold, where it may fail, and which groups its unknown parts may split.
struct Outcome {
  Threads holds;
  Threads fails;
  Groups unsure;
};

// Threads that have left a loop or the kernel part their groups from then on.
struct Departure {
  Groups split;
  Span span;
  std::optional<Span> uneven;  // A break or continue that only some lanes of a warp may take.
};

bool is_reduction(const Expr& e) {
  return e.op() == Op::Call && (e->name == kWarpReduce || e->name == kCtaReduce);
}

bool reduces(const Expr& e) { return e->effect >= Effect::ordered && contains(e, is_reduction); }

void split_by(ActiveThreads& active, Groups partial, Groups unsure, Span guard) {
  Groups present = groups_with(active.threads);
  active.partial |= partial & present;
  active.unsure |= unsure & present;
  for (size_t i = 0; i < std::size(kLevels); ++i) {
    if (((partial | unsure) & present & groups_at(kLevels[i])).any()) active.guards[i] = guard;
  }
}

class Walker {
 public:
  Walker(const KernelFunction& function, const std::array<Expr, 3>& block)
      : uniformity_(function, block) {
    launched_ = Threads().set() >> (kMaxThreadsPerBlock - uniformity_.threads());
  }

  // What a loop writes reaches its own start, so walk until nothing more is learned.
  ActiveThreadsMap run(const Block& device) {
    do {
      learned_ = false;
      returned_ = {};
      gone_.reset();
      any_maybe_gone_ = false;
      walk(device, {launched_});
    } while (learned_);
    // A group that the launch leaves short is partial, but its threads have not parted.
    Groups ragged = groups_with(launched_) & groups_with(~launched_) & ~groups_at(Level::cta);
    for (auto& [stmt, active] : calls_) active.partial |= ragged;
    return std::move(calls_);
  }

 private:
  void walk(const Block& block, const ActiveThreads& active) {
    size_t stores = uniformity_.stores();
    walk_statements(block, active);
    uniformity_.forget_stores(stores);
  }

  void walk_statements(const Block& block, ActiveThreads active) {
    for (const Stmt& stmt : block) {
      if (uniformity_.learn(stmt, groups_with(active.threads), active.split())) learned_ = true;
      note(stmt, active);
      if (const auto* jump = stmt->as<Jump>()) return depart(*jump, active, stmt->span);
      if (stmt->as<If>()) {
        walk_branch(stmt, active);
      } else if (const auto* loop = stmt->as<While>()) {
        uniformity_.enter_loop();
        walk_loop(stmt, loop->body, uniformity_.of(loop->condition), active);
      } else if (const auto* counted = stmt->as<For>()) {
        Groups trips = uniformity_.of(counted->start) | uniformity_.of(counted->stop);
        walk_loop(stmt, counted->body, trips | uniformity_.of(counted->step), active);
      } else {
        continue;
      }
      active.threads &= ~gone_;
      split_by(active, groups_with(gone_), returned_.split, returned_.span);
      if (any_maybe_gone_) active.exact = false;
    }
  }

  void note(const Stmt& stmt, const ActiveThreads& active) {
    bool with_reduction = has_reduction(stmt);
    if (!with_reduction && !stmt->as<TileCall>()) return;
    ActiveThreads& noted = calls_[stmt.get()] = active;
    if (const auto* call = stmt->as<TileCall>()) noted.disagreeing = region_split(*call);
    if (!with_reduction) return;
    visit_exprs(stmt, [&](const Expr& e) { part(noted, lazy_split(e), stmt->span); });
  }

  Groups region_split(const TileCall& call) {
    Groups split;
    if (call.scope == Level::thread) return split;
    for (const TileArg& arg : call.args) {
      const auto* region = std::get_if<Region>(&arg.value);
      if (region == nullptr) continue;
      const BufferNode& buffer = *region->buffer;
      if (buffer.space() == Space::local || buffer.space() == Space::tmem) continue;
      split |= uniformity_.of(buffer.data) | uniformity_.of(buffer.elem_offset);
      for (const Range& range : region->ranges)
        split |= uniformity_.of(range.min) | uniformity_.of(range.extent);
    }
    return split;
  }

  // The groups that may disagree on whether to evaluate a reduction in `e`.
  Groups lazy_split(const Expr& e) {
    Groups split;
    bool lazy = e.op() == Op::IfThenElse || e.op() == Op::And || e.op() == Op::Or;
    for (size_t i = 0; i < e->args.size(); ++i) {
      if (!reduces(e[i])) continue;
      split |= lazy_split(e[i]);
      if (lazy && i > 0) split |= uniformity_.of(e[0]);
    }
    return split;
  }

  static void part(ActiveThreads& active, Groups groups, Span span) {
    if (groups.none()) return;
    split_by(active, {}, groups, span);
    if ((groups & active.groups(Level::warp)).any()) active.uneven = span;
  }

  void walk_branch(const Stmt& stmt, const ActiveThreads& active) {
    const If& branch = *stmt->as<If>();
    Outcome outcome = outcome_of(branch.condition);
    Threads both = outcome.holds & outcome.fails & active.threads;
    auto enter = [&](const Block& arm, const Threads& may_enter, bool elected) {
      ActiveThreads inside = active;
      inside.threads &= may_enter;
      inside.exact = active.exact && both.none();
      inside.elected = active.elected || elected;
      Groups undecided = groups_with(both);
      Groups mixed = undecided & groups_with(inside.threads & ~both);
      Groups partial = groups_with(active.threads & ~may_enter);
      Groups unsure = mixed | (outcome.unsure & undecided);
      split_by(inside, partial, unsure, stmt->span);
      if (((partial | unsure) & inside.groups(Level::warp)).any())
        inside.warp_guards.push_back(stmt.get());
      walk(arm, inside);
    };
    enter(branch.then, outcome.holds, uniformity_.elects(branch.condition));
    enter(branch.otherwise, outcome.fails, false);
  }

  void walk_loop(const Stmt& loop, const Block& body, Groups trips, ActiveThreads active) {
    uniformity_.enter_loop();
    Departure& left = departures_[loop.get()];
    part(active, trips, loop->span);
    split_by(active, {}, left.split, left.span);
    if (left.uneven) active.uneven = left.uneven;
    active.exact = false;
    if (loop->as<While>()) note(loop, active);  // Its condition runs again after each trip.
    loops_.push_back(&left);
    walk(body, active);
    loops_.pop_back();
  }

  void depart(const Jump& jump, const ActiveThreads& active, Span span) {
    bool returns = jump.kind == Jump::return_;
    for (Departure* loop : loops_) {
      if ((!returns && loop != loops_.back()) || (active.split() & ~loop->split).none()) continue;
      *loop = {loop->split | active.split(), span, loop->uneven};
      learned_ = true;
    }
    if (!returns && !loops_.back()->uneven && (active.split() & groups_at(Level::warp)).any()) {
      loops_.back()->uneven = span;
      learned_ = true;
    }
    if (!returns) return;
    if (active.exact) gone_ |= active.threads;
    any_maybe_gone_ = any_maybe_gone_ || !active.exact;
    returned_ = {returned_.split | (active.exact ? Groups() : active.split()), span};
  }

  Outcome outcome_of(const Expr& condition) {
    if (const Uniformity::Values* values = uniformity_.values(condition)) {
      Threads holds;
      for (size_t t = 0; t < values->size(); ++t) holds[t] = (*values)[t] != 0;
      return {holds, ~holds};
    }
    Op op = condition.op();
    if (op == Op::Not) {
      Outcome a = outcome_of(condition[0]);
      return {a.fails, a.holds, a.unsure};
    }
    if (op != Op::And && op != Op::BitAnd && op != Op::Or && op != Op::BitOr) {
      return {launched_, launched_, uniformity_.of(condition)};
    }
    Outcome a = outcome_of(condition[0]);
    Outcome b = outcome_of(condition[1]);
    if (op == Op::And || op == Op::BitAnd) {
      return {a.holds & b.holds, a.fails | b.fails, a.unsure | b.unsure};
    }
    return {a.holds | b.holds, a.fails & b.fails, a.unsure | b.unsure};
  }

  Uniformity uniformity_;
  Threads launched_;
  bool learned_ = false;
  ActiveThreadsMap calls_;
  std::unordered_map<const StmtNode*, Departure> departures_;
  std::vector<Departure*> loops_;
  Threads gone_;        // Those that have certainly returned.
  Departure returned_;  // By returns that cannot be evaluated.
  bool any_maybe_gone_ = false;
};

}  // namespace

Groups ActiveThreads::groups(Level level) const { return groups_with(threads) & groups_at(level); }

Span ActiveThreads::guard_of(Level level) const {
  return guards[level == Level::warp ? 0 : level == Level::warpgroup ? 1 : 2];
}

bool has_reduction(const Stmt& stmt) {
  bool found = false;
  visit_exprs(stmt, [&](const Expr& e) { found = found || reduces(e); });
  return found;
}

ActiveThreadsMap find_active_threads(const KernelFunction& function,
                                     const std::array<Expr, 3>& block) {
  return Walker(function, block).run(function.device);
}

}  // namespace ws::analysis
