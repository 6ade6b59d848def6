// group: any reduction, across warps and between memory spaces.
//
// Each thread folds what it holds, and lanes combine by shuffles. What is still in several threads,
// or in others than `dst` wants it in, goes through shared memory.
#include <algorithm>
#include <bit>

#include "expr/ops.h"
#include "ir/intrinsic.h"
#include "tile/operands/scratch.h"
#include "tile/operands/spread.h"
#include "tile/reduce/partials.h"
#include "tile/reduce/reduction.h"

namespace ws::tile {
namespace {

constexpr int64_t kNoIndex = INT32_MAX;

struct GroupPlan {
  Reduction reduction;
  Spread src;
  Spread dst;
  LoopNest kept;
  int64_t results = 0;
  int64_t distances = 0;        // The bits of the lane that totals are exchanged across.
  std::vector<Digit> partials;  // The threads that then still have different parts of a total.
  std::vector<Digit> copies;    // And those that have the same.
  // How `dst` follows `src`, if each thread ends up with the totals that it has to store.
  std::optional<Following> at_hand;
  Expr barrier;
  Expr index_fits;  // In an int32, if that is known only at run time.
  std::string detail;
};

bool keeps_owners(const GroupPlan& plan, const Following& dims) {
  for (size_t d = 0; d < dims.size(); ++d) {
    if (!equal(plan.dst.start[d], dims[d] ? plan.src.start[*dims[d]] : make_int(0)) ||
        !dealt_alike(plan.dst.threads, d, plan.src.threads, dims[d]))
      return false;
  }
  return std::ranges::all_of(plan.src.threads, [&](const Digit& digit) {
    return plan.reduction.reduced[digit.dim] || std::ranges::count(dims, digit.dim) > 0;
  });
}

std::optional<Refusal> plan_sharing(GroupPlan& plan, const Call& call, const Site& site) {
  std::vector<Digit> sharing = plan.src.threads;
  std::erase_if(sharing, [&](const Digit& digit) { return !plan.reduction.reduced[digit.dim]; });
  plan.copies = plan.src.replicas;
  Argument across = call.option("thread_reduce");
  if (!across.flag(true)) return decline("gives whole totals, so it takes no thread_reduce=False");
  if (across && site.scope == ir::Level::thread)
    return decline("has no other threads to reduce over at thread scope");
  if (across && plan.src.fragment) {
    auto partial = replicas_hold_partials(plan.reduction, *plan.src.fragment, site);
    if (!partial) return partial.refusal();
    if (*partial) {
      sharing.insert(sharing.end(), plan.copies.begin(), plan.copies.end());
      plan.copies.clear();
    }
  }
  for (const Digit& digit : sharing) {
    auto [lanes, above] = split_at_warp(digit, site);
    plan.distances |= (lanes.extent - 1) * lanes.stride;
    plan.copies.push_back(lanes);
    if (above.extent > 1) plan.partials.push_back(above);
  }
  return std::nullopt;
}

OrReason<GroupPlan> plan_across_group(const Call& call, const Site& site) {
  auto reduction = reduction_of(call, std::nullopt, site);
  if (!reduction) return reduction.refusal();
  auto src = source_spread_of(reduction->src, site);
  if (!src) return src.refusal();
  auto dst = spread_of(reduction->dst, site);
  if (!dst) return dst.refusal();
  if (auto refusal = check_plain_elements(reduction->dst.buffer)) return *refusal;
  if (auto fits = locator_of(*reduction, site); !fits) return fits.refusal();
  GroupPlan plan{*reduction, *src, *dst, src->nest.over(reduction->reduced, false)};
  if (!can_defer(plan.kept)) return decline("cannot hold {} results a thread", plan.kept.turns());
  plan.kept.in_registers = src->nest.in_registers || *as_int(plan.kept.turns()) <= kWarpSize;
  LoopNest whole = row_major_loops(reduction->src, site);
  auto results = as_int(whole.over(reduction->reduced, false).size());
  if (!results) return decline("needs the extents that it keeps to be constants");
  plan.results = *results;
  if (reduction->finds_index && !site.facts.within(whole.size(), 0, INT32_MAX)) {
    plan.index_fits = le(cast(whole.size(), dtypes::i64), INT32_MAX);
    if (is_int(plan.index_fits, 0))
      return decline("gives an int32 index, which does not reach {} elements", whole.size());
  }
  if (auto refusal = plan_sharing(plan, call, site)) return *refusal;

  plan.detail = plan.distances == 0
                    ? "each thread's own elements"
                    : format("across {} lanes", 1 << std::popcount(uint64_t(plan.distances)));
  auto dims = kept_dimensions(*reduction, false, site);
  if (site.threads == 1 && !dims) return dims.refusal();
  if (dims && plan.partials.empty() && (site.threads == 1 || !dst->in_memory()) &&
      keeps_owners(plan, *dims)) {
    plan.at_hand = *dims;
    return plan;
  }
  auto barrier = scratch_barrier(call, site);
  if (!barrier) return barrier.refusal();
  plan.barrier = *barrier;
  plan.detail +=
      format(", then {} a result through shared memory",
             plan.partials.empty() ? "1 part" : format("{} parts", count_of(plan.partials)));
  return plan;
}

// A total is a value and, for argmax and argmin, its index.
class GroupReducer {
 public:
  using Total = Scratch::Entry;

  GroupReducer(const GroupPlan& plan, const Site& site, Emitter& b)
      : plan_(plan), site_(site), b_(b), reduction_(plan.reduction) {
    dtypes_ = {reduction_.working()};
    if (reduction_.finds_index) dtypes_.push_back(dtypes::i32);
  }

  void run() {
    if (plan_.results == 0) return;
    if (plan_.index_fits)
      b_.evaluate(ir::intrinsic("cuda.trap_when_assert_failed", {plan_.index_fits}));
    reduction_.accumulate = b_.let("accumulate", reduction_.accumulate);
    for (DType dtype : dtypes_)
      totals_.push_back(b_.local("totals", *as_int(plan_.kept.turns()), dtype));
    plan_.kept.run(b_, [&](const Point& point, const Expr& turn) { fold(point, held(turn)); });
    if (!plan_.at_hand) return gather();
    plan_.kept.run(b_, [&](const Point& point, const Expr& turn) {
      b_.when(plan_.src.is_real(point, reduction_.reduced),
              [&] { finish(plan_.dst.element(follow(*plan_.at_hand, point)), held(turn)); });
    });
  }

 private:
  Total held(const Expr& turn) const {
    Total total;
    for (const ir::Buffer& array : totals_) total.push_back(ir::element(array, {turn}));
    return total;
  }

  void clear(const Total& total) {
    b_.store(total[0], reduction_.identity());
    if (reduction_.finds_index) b_.store(total[1], make_int(kNoIndex));
  }

  // The index of `total` if its value is `best`, which no NaN is.
  static Expr index_if_best(const Total& total, const Expr& best) {
    return select(eq(total[0], best), total[1], make_int(kNoIndex));
  }

  void combine(const Total& total, const Total& other) {
    if (!reduction_.finds_index)
      return b_.store(total[0], binary(reduction_.op, total[0], other[0]));
    Total given{b_.let("value", other[0]), other[1]};
    Expr best = b_.let("best", binary(reduction_.op, total[0], given[0]));
    b_.store(total[1], minimum(index_if_best(total, best), index_if_best(given, best)));
    b_.store(total[0], best);
  }

  void visit_real(const LoopNest& nest, const Point& origin,
                  const std::function<void(const Point&)>& body) {
    nest.run(b_, origin, [&](const Point& point, const Expr&) {
      b_.when(plan_.src.is_real(point), [&] { body(point); });
    });
  }

  Total entry_at(const Point& point) const {
    const Spread& src = plan_.src;
    return {cast(src.element(point), dtypes_[0]),
            row_major_index(src.coordinate(point), src.extents)};
  }

  // Whether the elements that `nest` visits are halves, and neighbours come in whole pairs.
  bool folds_pairs(const LoopNest& nest) const {
    const Spread& src = plan_.src;
    DType dtype = src.region.buffer->dtype;
    if (reduction_.op == Op::Add || (dtype != dtypes::f16 && dtype != dtypes::bf16) ||
        nest.loops.empty()) {
      return false;
    }
    const auto& [dim, extent, weight] = nest.loops.back();
    return weight == 1 && site_.facts.divides(2, extent) &&
           site_.facts.divides(2, src.extents[dim]) && site_.facts.divides(2, src.start[dim]);
  }

  // One instruction takes two halves, and none has to be widened.
  void fold_pairs(LoopNest nest, const Point& origin, const Expr& total) {
    DType dtype = plan_.src.region.buffer->dtype;
    LoopNest::Loop& inner = nest.loops.back();
    inner = {inner.dim, floordiv(inner.extent, 2), 2};
    Expr both = b_.scalar("both", dtypes::u32);
    b_.store(both, make_int(0x7FFF7FFF, dtypes::u32));  // NaNs, in either dtype.
    std::string opcode = format("{}.{}x2", reduction_.op == Op::Max ? "max" : "min",
                                dtype == dtypes::f16 ? "f16" : "bf16");
    visit_real(nest, origin, [&](const Point& point) {
      Point next = point;
      next[inner.dim] = next[inner.dim] + 1;
      Expr pair = make_vector({plan_.src.element(point), plan_.src.element(next)});
      b_.ptx(opcode, {both, both, reinterpret(pair, dtypes::u32)});
    });
    Expr pair = b_.let("pair", reinterpret(both, dtype.with_lanes(2)));
    b_.store(total, binary(reduction_.op, cast(lane(pair, 0), dtypes_[0]),
                           cast(lane(pair, 1), dtypes_[0])));
  }

  // Memory is read once. Registers are read again for the index, which takes fewer instructions.
  void fold_own(const Point& origin, const Total& total) {
    LoopNest nest = plan_.src.nest.over(reduction_.reduced, true);
    clear(total);
    if (plan_.src.in_memory())
      return visit_real(nest, origin, [&](const Point& at) { combine(total, entry_at(at)); });
    if (folds_pairs(nest)) {
      fold_pairs(nest, origin, total[0]);
    } else {
      visit_real(nest, origin, [&](const Point& at) {
        b_.store(total[0], binary(reduction_.op, total[0], entry_at(at)[0]));
      });
    }
    if (reduction_.finds_index) find_own_index(nest, total);
  }

  // From the last element to the first, so that the lowest index stays. The indices are constants
  // until the thread's offset is added.
  void find_own_index(LoopNest nest, const Total& total) {
    const Spread& src = plan_.src;
    std::ranges::sort(nest.loops, {},
                      [](const LoopNest::Loop& loop) { return std::pair(loop.dim, -loop.weight); });
    Point first(nest.rank, make_int(0));
    Point last = first;
    for (LoopNest::Loop& loop : nest.loops) {
      last[loop.dim] = last[loop.dim] + (loop.extent - 1) * loop.weight;
      loop.weight = -loop.weight;
    }
    visit_real(nest, last, [&](const Point& at) {
      b_.store(total[1],
               select(eq(entry_at(at)[0], total[0]), row_major_index(at, src.extents), total[1]));
    });
    b_.store(total[1], select(eq(total[1], kNoIndex), total[1], total[1] + entry_at(first)[1]));
  }

  void fold(const Point& origin, const Total& total) {
    fold_own(origin, total);
    if (!reduction_.finds_index) return combine_lanes(b_, reduction_.op, total[0], plan_.distances);
    Total own{b_.let("own", total[0]), total[1]};
    combine_lanes(b_, reduction_.op, total[0], plan_.distances);
    b_.store(total[1], index_if_best(own, total[0]));
    combine_lanes(b_, Op::Min, total[1], plan_.distances);
  }

  void gather() {
    const Spread& src = plan_.src;
    const Spread& dst = plan_.dst;
    Scratch scratch(b_, site_, plan_.barrier, plan_.results, count_of(plan_.partials), dtypes_);
    auto write = [&](const Point& point, const Expr& turn) {
      scratch.put(logical_and(eq(number_among(plan_.copies, site_.thread), 0),
                              src.is_real(point, reduction_.reduced)),
                  row_major_index(src.coordinate(point), src.extents, reduction_.reduced),
                  number_among(plan_.partials, site_.thread), held(turn));
    };
    auto read = [&](const Point& point, const Expr& /*turn*/) {
      Expr place = row_major_index(dst.coordinate(point), dst.extents);
      scratch.take(dst.writes(point), place, [&](const Scratch::Row& row) {
        Total total;
        for (DType dtype : dtypes_) total.push_back(b_.scalar("total", dtype));
        clear(total);
        scratch.each_part([&](const Expr& part) { combine(total, row(part)); });
        finish(dst.element(point), total);
      });
    };
    scratch.run([&] { plan_.kept.run(b_, write); }, [&] { dst.nest.run(b_, read); });
  }

  void finish(const Expr& target, const Total& total) {
    Expr count = row_major_loops(reduction_.src, site_).over(reduction_.reduced, true).size();
    if (!reduction_.finds_index)
      return b_.store(target, reduction_.result(target, total[0], count));
    // No element is found only if all are NaN, and then the first is as good as any.
    Expr index = select(eq(total[1], kNoIndex), make_int(0), total[1]);
    b_.store(target, select(gt(count, 0), index, make_int(-1)));
  }

  const GroupPlan& plan_;
  const Site& site_;
  Emitter& b_;
  Reduction reduction_;
  std::vector<DType> dtypes_;
  std::vector<ir::Buffer> totals_;
};

void emit_across_group(const GroupPlan& plan, const Site& site, Emitter& b) {
  GroupReducer(plan, site, b).run();
}

}  // namespace

void add_group_reductions(Variants& variants) {
  Planner both = planner(plan_across_group, emit_across_group);
  for (const char* op : {"sum", "max", "min"})
    variants.push_back({op, "group", -10, {"barrier", "thread_reduce"}, both});
  variants.push_back({"reduce_into", "group", -10, {"barrier"}, both});
}

}  // namespace ws::tile
