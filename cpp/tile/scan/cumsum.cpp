// cumsum: an inclusive scan.
//
// The index along the axis has digits that step through a thread's own elements, through lanes and
// through warps. From the lowest on, each joins neighbouring blocks of elements into longer ones:
// every element gains the totals of the blocks before its own. Nothing is ever subtracted, so
// infinities and large values disturb nothing before them.
#include <algorithm>

#include "expr/ops.h"
#include "ir/intrinsic.h"
#include "support/error.h"
#include "tile/elementwise/access.h"
#include "tile/operands/scratch.h"
#include "tile/variant/variant.h"

namespace ws::tile {
namespace {

// With more elements of memory than this, a thread takes one at a time and carries the total.
constexpr int64_t kMaxScannedAtOnce = 64;

struct ScanStep {
  enum Kind : uint8_t { own, lanes, scratch } kind;
  Digit digit;
};

struct ScanPlan {
  Spread leader;  // Of `dst`.
  Access src;
  std::optional<size_t> axis;  // Empty if its extent is 1.
  DType working;
  bool streams = false;
  bool reads_first = false;  // The source may overlap `dst` in memory.
  std::vector<ScanStep> steps;
  Expr barrier;
  std::vector<analysis::Apart> apart;
  std::string detail;
};

OrReason<DType> scan_dtype(const ir::Region& dst, const ir::Region& src) {
  for (const ir::Buffer& buffer : {dst.buffer, src.buffer}) {
    if (auto refusal = check_plain_elements(buffer)) return *refusal;
  }
  DType to = dst.buffer->dtype;
  DType from = src.buffer->dtype;
  if (to.is_float()) return to.bits == 64 || from == dtypes::f64 ? dtypes::f64 : dtypes::f32;
  if (to.is_bool() || from.is_float()) return decline("cannot add up {} in {}", from, to);
  return to;
}

std::optional<Refusal> plan_holding(ScanPlan& plan, const ir::Region& dst, const Site& site) {
  const Source& src = plan.src.source;
  bool overlaps = !plan.src.elsewhere && may_be_overwritten(src, dst, site);
  plan.streams = !is_distributed(dst) && !is_distributed(src.region) &&
                 as_int(plan.leader.nest.turns()).value_or(INT64_MAX) > kMaxScannedAtOnce;
  if (plan.streams && overlaps) {
    auto apart = tensors_apart(src, dst, site);
    plan.streams = apart.has_value();
    if (apart) plan.apart = *apart;
  }
  if (plan.streams) return std::nullopt;
  plan.reads_first = overlaps && plan.leader.in_memory();
  plan.leader.nest.in_registers = true;
  if (can_defer(plan.leader.nest)) return std::nullopt;
  return decline("cannot hold {} results a thread{}", plan.leader.nest.turns(),
                 overlaps ? " until it has read a source that may overlap them" : "");
}

void plan_steps(ScanPlan& plan, const Site& site) {
  for (const Digit& digit : plan.leader.threads) {
    if (digit.dim != plan.axis) continue;
    auto [lanes, above] = split_at_warp(digit, site);
    if (lanes.extent > 1) plan.steps.push_back({ScanStep::lanes, lanes});
    if (above.extent > 1) plan.steps.push_back({ScanStep::scratch, above});
  }
  for (const auto& [dim, extent, weight] : plan.leader.nest.loops) {
    if (dim == plan.axis && !plan.streams && !is_int(extent, 1))
      plan.steps.push_back({ScanStep::own, {dim, weight, *as_int(extent)}});
  }
  std::ranges::sort(plan.steps, {}, [](const ScanStep& step) { return step.digit.weight; });
  plan.detail = join(plan.steps, ", then ", [](const ScanStep& step) {
    constexpr const char* kWords[] = {"in a thread", "lanes", "parts through shared memory"};
    return format("{} {}", step.digit.extent, kWords[step.kind]);
  });
  if (plan.streams) plan.detail += plan.steps.empty() ? "in a loop" : ", in a loop";
}

OrReason<ScanPlan> plan_scan(const Call& call, const Site& site) {
  const ir::Region& dst = call.region("dst");
  const ir::Region& src = call.region("src");
  auto rank = std::ssize(src.ranges);
  int64_t axis = call.operand("axis").integer(-1);
  if (axis < -rank || axis >= rank) {
    throw CompileError(
        format("a region of {} has {} dimensions, so no axis {}", src.buffer->name, rank, axis));
  }
  auto dims = line_up(shape_of(src, site), shape_of(dst, site));
  if (!dims) {
    return decline("needs equal extents, apart from ones, not {} and {}",
                   layout::shape_text(shape_of(dst, site)),
                   layout::shape_text(shape_of(src, site)));
  }
  auto working = scan_dtype(dst, src);
  if (!working) return working.refusal();
  if (auto readable = source_spread_of(src, site); !readable) return readable.refusal();
  if (auto refusal = check_one_place(dst.buffer)) return *refusal;
  if (repeats_elements(dst, site))
    return decline("needs a place for each result; {} repeats its elements", dst.buffer->name);
  Access source{{src, *dims}};
  auto leader = leader_of(dst, {source}, site);
  if (!leader) return leader.refusal();
  if (auto refusal = locate_source(source, *leader, site)) return *refusal;

  ScanPlan plan{*leader, source, (*dims)[(axis + rank) % rank], *working};
  if (auto refusal = plan_holding(plan, dst, site)) return *refusal;
  plan_steps(plan, site);
  if (source.needs_scratch() || plan.reads_first || dst.buffer->space() == Space::shared ||
      std::ranges::count(plan.steps, ScanStep::scratch, &ScanStep::kind) > 0) {
    auto barrier = scratch_barrier(call, site);
    if (!barrier) return barrier.refusal();
    plan.barrier = *barrier;
  }
  return plan;
}

// Scans the elements that `nest` visits. It names them by their distance from where it starts.
class Scanner {
 public:
  Scanner(const ScanPlan& plan, const LoopNest& nest, const Site& site, Emitter& b)
      : plan_(plan),
        site_(site),
        b_(b),
        nest_(nest),
        blocks_(nest),
        block_{.rank = nest.rank, .in_registers = true},
        threads_(plan.leader.threads),
        copies_(plan.leader.replicas),
        sums_(b.local("sums", *as_int(nest.turns()), plan.working)),
        totals_(b.local("totals", *as_int(nest.turns()), plan.working)) {}

  // The value that changes no sum.
  static Expr nothing(DType dtype) {
    return dtype.is_float() ? make_float(-0.0, dtype) : make_int(0, dtype);
  }

  // The sum so far up to an element, and the total of the block that starts at one.
  Expr sum(const Point& point) const { return ir::element(sums_, {turn_at(nest_, point)}); }
  Expr total(const Point& point) const { return ir::element(totals_, {turn_at(nest_, point)}); }

  void load(const Point& point, const Expr& wanted, const Expr& value) {
    b_.store(sum(point), nothing(plan_.working));
    b_.when(wanted, [&] { b_.store(sum(point), value); });
    b_.store(total(point), sum(point));
  }

  void run() {
    for (const auto& [kind, digit] : plan_.steps) {
      if (kind == ScanStep::own) {
        join_own(digit);
        continue;
      }
      retire(digit);
      kind == ScanStep::lanes ? join_lanes(digit) : join_through_scratch(digit);
      copies_.push_back(digit);
    }
  }

 private:
  Expr accumulator(const char* name) {
    Expr scalar = b_.scalar(name, plan_.working);
    b_.store(scalar, nothing(plan_.working));
    return scalar;
  }

  void add_to_block(const Point& start, const Expr& before) {
    block_.run(b_, start,
               [&](const Point& point, const Expr&) { b_.store(sum(point), before + sum(point)); });
  }

  // Takes `digit` out of those that tell blocks apart. It may be the lower part of one.
  void retire(const Digit& digit) {
    for (Digit& whole : threads_) {
      if (whole.dim != digit.dim || whole.weight != digit.weight) continue;
      whole = {whole.dim, whole.weight * digit.extent, whole.extent / digit.extent,
               whole.stride * digit.extent};
    }
    std::erase_if(threads_, [](const Digit& each) { return each.extent == 1; });
  }

  void join_own(const Digit& digit) {
    LoopNest::Loop loop{digit.dim, make_int(digit.extent), digit.weight};
    std::erase_if(blocks_.loops, [&](const LoopNest::Loop& each) {
      return each.dim == loop.dim && each.weight == loop.weight;
    });
    LoopNest neighbours{.rank = nest_.rank, .loops = {loop}, .in_registers = true};
    blocks_.run(b_, [&](const Point& first, const Expr&) {
      Expr before = accumulator("before");
      neighbours.run(b_, first, [&](const Point& start, const Expr&) {
        add_to_block(start, before);
        b_.store(before, before + total(start));
      });
      b_.store(total(first), before);
    });
    block_.loops.push_back(loop);
  }

  void join_lanes(const Digit& digit) {
    blocks_.run(b_, [&](const Point& start, const Expr&) {
      Expr before = accumulator("before");
      for (int64_t bit = digit.stride; bit < digit.stride * digit.extent; bit *= 2) {
        ir::Arguments args{make_int(-1, dtypes::u32), total(start), make_int(bit)};
        Expr other = b_.let("other", ir::intrinsic("cuda.__shfl_xor_sync", args));
        b_.store(before, select(ne(site_.thread & bit, 0), other + before, before));
        b_.store(total(start), total(start) + other);
      }
      add_to_block(start, before);
    });
  }

  void join_through_scratch(const Digit& digit) {
    int64_t others = count_of(threads_);
    Scratch scratch(b_, site_, plan_.barrier, *as_int(blocks_.turns()) * others, digit.extent,
                    {plan_.working});
    Expr own_part = number_among({digit}, site_.thread);
    auto place = [&](const Expr& turn) {
      return turn * others + number_among(threads_, site_.thread);
    };
    auto write = [&](const Point& start, const Expr& turn) {
      scratch.put(eq(number_among(copies_, site_.thread), 0), place(turn), own_part,
                  {total(start)});
    };
    auto read = [&](const Point& start, const Expr& turn) {
      scratch.take(make_bool(true), place(turn), [&](const Scratch::Row& row) {
        Expr before = accumulator("before");
        Expr all = accumulator("all");
        scratch.each_part([&](const Expr& part) {
          b_.store(before, select(eq(part, own_part), all, before));
          b_.store(all, all + row(part)[0]);
        });
        b_.store(total(start), all);
        add_to_block(start, before);
      });
    };
    scratch.run([&] { blocks_.run(b_, write); }, [&] { blocks_.run(b_, read); });
  }

  const ScanPlan& plan_;
  const Site& site_;
  Emitter& b_;
  LoopNest nest_;
  LoopNest blocks_;             // Visits the first element of each block that a thread has.
  LoopNest block_;              // Visits the thread's elements of one.
  std::vector<Digit> threads_;  // Those that have different blocks.
  std::vector<Digit> copies_;   // Those that have the same totals.
  ir::Buffer sums_;
  ir::Buffer totals_;
};

void scan_at_once(const ScanPlan& plan, const Site& site, Emitter& b) {
  const Spread& leader = plan.leader;
  Access src = plan.src;
  if (src.elsewhere) src.fetch(leader, plan.barrier, site, b);
  Scanner scanner(plan, leader.nest, site, b);
  leader.nest.run(b, [&](const Point& point, const Expr&) {
    scanner.load(point, leader.writes(point), src.element(leader, point));
  });
  if (plan.reads_first && plan.barrier) b.evaluate(plan.barrier);
  scanner.run();
  leader.nest.run(b, [&](const Point& point, const Expr&) {
    b.when(leader.writes(point), [&] { b.store(leader.element(point), scanner.sum(point)); });
  });
}

void scan_in_a_loop(const ScanPlan& plan, const Site& site, Emitter& b) {
  const Spread& leader = plan.leader;
  std::vector<bool> is_axis(leader.nest.rank);
  if (plan.axis) is_axis[*plan.axis] = true;
  Point only(leader.nest.rank, make_int(0));
  leader.nest.over(is_axis, false).run(b, [&](const Point& line, const Expr&) {
    Expr carry = b.scalar("carry", plan.working);
    b.store(carry, Scanner::nothing(plan.working));
    leader.nest.over(is_axis, true).run(b, line, [&](const Point& point, const Expr&) {
      Scanner scanner(plan, {.rank = only.size()}, site, b);
      scanner.load(only, leader.writes(point), plan.src.element(leader, point));
      scanner.run();
      b.when(leader.writes(point),
             [&] { b.store(leader.element(point), carry + scanner.sum(only)); });
      b.store(carry, carry + scanner.total(only));
    });
  });
}

void emit_scan(const ScanPlan& plan, const Site& site, Emitter& b) {
  if (!is_int(plan.leader.nest.size(), 0))
    plan.streams ? scan_in_a_loop(plan, site, b) : scan_at_once(plan, site, b);
  if (plan.barrier && plan.leader.region.buffer->space() == Space::shared) b.evaluate(plan.barrier);
}

}  // namespace

void add_scan(Variants& variants) {
  variants.push_back({"cumsum", "scan", 10, {"barrier"}, planner(plan_scan, emit_scan)});
}

}  // namespace ws::tile
