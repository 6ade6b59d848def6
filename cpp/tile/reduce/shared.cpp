// Reductions in shared memory. A team of neighbouring lanes makes each result, and the group meets
// at a barrier when all are written.
#include <algorithm>

#include "expr/ops.h"
#include "tile/reduce/reduction.h"
#include "tile/variant/barrier.h"

namespace ws::tile {
namespace {

struct SharedPlan {
  Reduction reduction;
  LoopNest kept;    // Dealt out to the teams.
  LoopNest folded;  // Dealt out to the lanes of a team.
  Locator target;
  Expr barrier;
  bool deferred = false;
  std::string detail;
};

// Neighbouring lanes should read neighbouring elements. Where those belong to different results,
// teams form only to put idle threads to work.
int64_t team_size(const LoopNest& whole, const Reduction& reduction, const Site& site) {
  bool along_rows = !whole.loops.empty() && reduction.reduced[whole.loops.back().dim];
  int64_t count = as_int(whole.over(reduction.reduced, true).size()).value_or(kWarpSize);
  int64_t results = as_int(whole.over(reduction.reduced, false).size()).value_or(site.threads);
  int64_t team = 1;
  while (team < std::min<int64_t>(kWarpSize, count) && site.threads % (2 * team) == 0 &&
         (along_rows || 2 * team * results <= site.threads)) {
    team *= 2;
  }
  return team;
}

OrReason<SharedPlan> plan_shared_reduction(const Call& call, const Site& site) {
  auto reduction = reduction_of(call, Space::shared, site);
  if (!reduction) return reduction.refusal();
  auto target = locator_of(*reduction, site);
  if (!target) return target.refusal();
  auto barrier = group_barrier(call, site);
  if (!barrier) return barrier.refusal();
  LoopNest whole = row_major_loops(reduction->src, site);
  int64_t team = team_size(whole, *reduction, site);
  SharedPlan plan{*reduction, whole.over(reduction->reduced, false),
                  whole.over(reduction->reduced, true), *target, *barrier};
  plan.kept.threads = site.threads / team;
  plan.kept.thread = floordiv(site.thread, team);
  plan.folded.threads = team;
  plan.folded.thread = floormod(site.thread, team);
  auto deferred = must_defer(*reduction, plan.kept, site);
  if (!deferred) return deferred.refusal();
  plan.deferred = *deferred;
  plan.detail = format("{} lanes a result", team);
  return plan;
}

// Teams of one warp may get different numbers of results, so each names only its own lanes.
Expr team_mask(int64_t team, const Site& site) {
  Expr first = floordiv(floormod(site.thread, kWarpSize), team) * team;
  return make_int((int64_t{1} << team) - 1, dtypes::u32) << cast(first, dtypes::u32);
}

void emit_shared(const SharedPlan& plan, const Site& site, Emitter& b) {
  Reduction reduction = plan.reduction;
  reduction.accumulate = b.let("accumulate", reduction.accumulate);
  int64_t team = plan.folded.threads;
  auto synchronize = [&] {
    if (plan.barrier) b.evaluate(plan.barrier);
  };
  auto compute = [&](const Point& origin) {
    Expr total = reduction.fold(b, plan.folded, origin, [&](const Point& point) {
      return element_at(reduction.src, point);
    });
    combine_lanes(b, reduction.op, total, team - 1, team_mask(team, site));
    return total;
  };
  auto store = [&](const Point& point, const Expr& total) {
    b.when(site.facts.simplify(eq(plan.folded.thread, 0)), [&] {
      Expr target = plan.target(point);
      b.store(target, reduction.result(target, total, plan.folded.size()));
    });
  };
  produce(b, plan.kept, {reduction.working(), plan.deferred, compute, store, synchronize});
  synchronize();
}

}  // namespace

void add_shared_reductions(Variants& variants) {
  for (const char* op : {"sum", "max", "min"}) {
    variants.push_back(
        {op, "shared", 10, {"barrier"}, planner(plan_shared_reduction, emit_shared)});
  }
}

}  // namespace ws::tile
