// Reductions in registers. Each thread folds what it holds, and lanes may then exchange totals.
#include <algorithm>
#include <bit>

#include "expr/ops.h"
#include "tile/operands/spread.h"
#include "tile/reduce/partials.h"
#include "tile/reduce/reduction.h"

namespace ws::tile {
namespace {

struct LocalPlan {
  Reduction reduction;
  LoopNest kept;
  LoopNest folded;
  Locator source;
  Locator target;
  int64_t distances = 0;  // The bits of the lane that totals are exchanged across.
  bool deferred = false;
  std::string detail;
};

LocalPlan plan_loops(const Reduction& reduction, const LoopNest& whole) {
  return {reduction, whole.over(reduction.reduced, false), whole.over(reduction.reduced, true)};
}

OrReason<LocalPlan> plan_one_thread(const Reduction& reduction, const Call& call,
                                    const Site& site) {
  if (call.option("thread_reduce").flag())
    return decline("has no other threads to reduce over at thread scope");
  for (const ir::Region& region : {reduction.dst, reduction.src}) {
    if (auto refusal = check_one_threads(region)) return *refusal;
  }
  auto target = locator_of(reduction, site);
  if (!target) return target.refusal();
  LocalPlan plan = plan_loops(reduction, row_major_loops(reduction.src, site));
  plan.source = [src = reduction.src](const Point& point) { return element_at(src, point); };
  plan.target = *target;
  return plan;
}

// A vector has no axis that means "across lanes". So if `dst` has a slot for each of a lane's own
// elements, and copies on the first 2^n lanes, then lanes combine slot by slot in groups of 2^n.
std::optional<LocalPlan> plan_slot_by_slot(const Reduction& reduction, const Fragment& dst,
                                           const Fragment& src, const Site& site) {
  bool vectors = src.tile.shape.size() == 1 && dst.tile.shape.size() == 1 && reduction.reduced[0];
  if (site.scope != ir::Level::warp || !vectors || !src.replicas.empty() || !dst.threads.empty() ||
      dst.replicas.size() != 1 || count_of(src.slots) != count_of(dst.slots)) {
    return std::nullopt;
  }
  const Digit& copies = dst.replicas[0];
  if (copies.stride != 1 || kWarpSize % copies.extent != 0) return std::nullopt;
  LocalPlan plan{reduction, src.loop_nest(), {.rank = 1}};
  plan.source = [src](const Point& point) { return src.element(point); };
  plan.target = [dst, slots = src.slots](const Point& point) {
    Expr slot = make_int(0);
    for (const Digit& digit : slots) {
      slot = slot * digit.extent + floormod(floordiv(point[0], digit.weight), digit.extent);
    }
    return dst.element({slot});
  };
  plan.distances = copies.extent - 1;
  return plan;
}

// The bits of the lane that these digits are, if they are nothing else.
std::optional<int64_t> lane_bits(const std::vector<Digit>& digits, const Site& site) {
  int64_t bits = 0;
  for (const Digit& digit : digits) {
    if (site.threads % kWarpSize != 0 || kWarpSize % (digit.stride * digit.extent) != 0)
      return std::nullopt;
    bits |= (digit.extent - 1) * digit.stride;
  }
  return bits;
}

// Returns how many partial results `dst` has for each total: one for each thread, or just one.
OrReason<int64_t> count_partials(const Fragment& dst, const Fragment& src,
                                 const Following& following) {
  int64_t partials = 1;
  for (size_t d = 0; d < following.size(); ++d) {
    std::vector<int64_t> owners = dst.owners(d);
    if (!following[d]) partials *= dst.tile.shape[d];
    if (following[d] ? owners == src.owners(*following[d]) : std::ranges::count(owners, 0) == 1)
      continue;
    return decline(
        "needs {} to deal out the kept dimensions as {} does, with one element a thread "
        "along the others: {} against {}",
        dst.tile.name(), src.tile.name(), dst.tile.layout(), src.tile.layout());
  }
  return partials;
}

OrReason<LocalPlan> plan_group(const Reduction& reduction, const Call& call, const Site& site) {
  auto src = covering_fragment_of(reduction.src, site);
  if (!src) return src.refusal();
  auto dst = fragment_of(reduction.dst, site);
  if (!dst) return dst.refusal();
  if (auto refusal = check_no_bystanders(*dst, site)) return *refusal;
  Argument across = call.option("thread_reduce");
  if (auto plan = plan_slot_by_slot(reduction, *dst, *src, site); plan && across.flag(true))
    return *plan;
  auto following = kept_dimensions(reduction, true, site);
  if (!following) return following.refusal();
  auto partials = count_partials(*dst, *src, *following);
  if (!partials) return partials.refusal();
  std::vector<Digit> sharing = src->threads;
  std::erase_if(sharing, [&](const Digit& digit) { return !reduction.reduced[digit.dim]; });
  if (*partials != 1 && *partials != count_of(sharing)) {
    return decline("needs room in {} for one result, or for one from each of {} threads; it has {}",
                   dst->tile.name(), count_of(sharing), *partials);
  }

  LocalPlan plan = plan_loops(reduction, src->loop_nest());
  plan.source = [from = *src](const Point& point) { return from.element(point); };
  plan.target = [to = *dst, dims = *following](const Point& point) {
    return to.element(follow(dims, point));
  };
  if (!across.flag(*partials == 1)) return plan;
  if (across) {
    auto partial = replicas_hold_partials(reduction, *src, site);
    if (!partial) return partial.refusal();
    if (*partial) sharing.insert(sharing.end(), src->replicas.begin(), src->replicas.end());
  }
  auto distances = lane_bits(sharing, site);
  if (!distances) {
    return decline(
        "exchanges totals only within a warp, but {} spreads a reduced dimension further",
        src->tile.name());
  }
  plan.distances = *distances;
  return plan;
}

OrReason<LocalPlan> plan_local(const Call& call, const Site& site) {
  auto reduction = reduction_of(call, Space::local, site);
  if (!reduction) return reduction.refusal();
  auto plan = site.scope == ir::Level::thread ? plan_one_thread(*reduction, call, site)
                                              : plan_group(*reduction, call, site);
  if (!plan) return plan;
  auto deferred = must_defer(*reduction, plan->kept, site);
  if (!deferred) return deferred.refusal();
  plan->deferred = *deferred;
  plan->detail = plan->distances == 0
                     ? "each thread's own elements"
                     : format("across {} lanes", 1 << std::popcount(uint64_t(plan->distances)));
  return plan;
}

void emit_local(const LocalPlan& plan, const Site& /*site*/, Emitter& b) {
  Reduction reduction = plan.reduction;
  reduction.accumulate = b.let("accumulate", reduction.accumulate);
  auto compute = [&](const Point& point) {
    Expr total = reduction.fold(b, plan.folded, point, plan.source);
    combine_lanes(b, reduction.op, total, plan.distances);
    return total;
  };
  auto store = [&](const Point& point, const Expr& total) {
    Expr target = plan.target(point);
    b.store(target, reduction.result(target, total, plan.folded.size()));
  };
  produce(b, plan.kept, {reduction.working(), plan.deferred, compute, store});
}

}  // namespace

void add_local_reductions(Variants& variants) {
  for (const char* op : {"sum", "max", "min"}) {
    variants.push_back({op, "local", 10, {"thread_reduce"}, planner(plan_local, emit_local)});
  }
}

}  // namespace ws::tile
