// vec_guarded and ldgsts_guarded: what the options ask for, and what may overlap.
#include "tile/copy/guarded.h"

#include <algorithm>

#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/intrinsic.h"
#include "support/error.h"
#include "tile/copy/combine.h"
#include "tile/copy/copy.h"
#include "tile/elementwise/operation.h"
#include "tile/variant/barrier.h"

namespace ws::tile::guarded {
namespace {

using Side = GuardedCopy::Side;

constexpr int64_t kMaxDeferredVectors = 64;

void read_options(GuardedCopy& plan, const Call& call) {
  if (Argument mask = call.option("mask"); mask.is_word()) {
    plan.masks_bounds = mask.word({"bounds"}) == "bounds";
    for (const char* name : {"dst", "src"}) {
      const ir::Buffer& buffer = call.region(name).buffer;
      if (!buffer->may_overhang || buffer->space() != Space::global) continue;
      throw CompileError(format("{} is a slice that may pass its tensor's edge, which "
                                "mask=\"bounds\" cannot see",
                                name))
          .help(
              "slice the tensor in the call itself, as in X[first : first + 8], and not with .sub");
    }
  } else if (mask) {
    plan.mask = as_condition(mask.value());
    if (plan.mask.dtype().is_vector()) throw CompileError("mask= gives one value for an element");
  }
  plan.reduce = call.option("reduce").word({"add", "min", "max"});
  if (call.option("src_rows") && call.option("dst_rows")) {
    throw CompileError("a copy takes src_rows= or dst_rows=, not both")
        .help("gather into a tile, and scatter from that");
  }
  for (const char* key : {"src_rows", "dst_rows"}) {
    if (!call.option(key)) continue;
    plan.rows = call.option(key).value();
    if (!plan.rows.dtype().is_integer())
      throw CompileError(format("{}= gives an integer, not {}", key, plan.rows.dtype()));
  }
  if (!call.option("other")) return;
  if (!call.option("mask"))
    throw CompileError("other= is for the elements that a mask= leaves out");
  if (call.option("dst_rows") || !plan.reduce.empty()) {
    throw CompileError("other= does not go with dst_rows= or reduce=")
        .help("leave it out: masked elements then change nothing");
  }
  plan.other = call.option("other").value();
}

// The rows of each region lie along its first dimension whose extent is not 1, unless it has just
// one row. A vector of indices takes that dimension and the next ones.
void line_up_rows(GuardedCopy& plan, Side& indexed, const Site& site) {
  const Side& tile = plan.leader();
  layout::Shape shape = shape_of(indexed.region, site);
  layout::Shape tile_shape = shape_of(tile.region, site);
  std::vector<size_t> own = long_dimensions(shape);
  std::vector<size_t> tiles = long_dimensions(tile_shape);
  auto is_one_row = [](const layout::Shape& extents, const std::vector<size_t>& dims) {
    return extents.size() > 1 && dims == std::vector{extents.size() - 1};
  };
  size_t rank = plan.rows.dtype().lanes;
  if (is_one_row(shape, own) && is_one_row(tile_shape, tiles) && line_up(shape, tile_shape)) {
    throw CompileError(format("{} and {} may each be one row, or {} rows of one element",
                              tile.name(), indexed.name(), shape.back()))
        .help("for one row, index it in the slice; for elements, use .sub[...] to drop dimensions");
  }
  for (bool has_rows : {true, false}) {
    for (bool tile_has_rows : {true, false}) {
      size_t first = own.empty() ? shape.size() : own[0];
      if ((has_rows ? own.empty() : first == 0) || (tile_has_rows && tiles.empty())) continue;
      size_t row_dim = has_rows ? first : first - 1;
      if (row_dim + rank > shape.size()) continue;
      layout::Shape row = shape;
      std::fill_n(row.begin() + int(row_dim), rank, make_int(1));
      auto dims = line_up(row, tile_shape, {tiles.begin() + int(tile_has_rows), tiles.end()});
      if (!dims) continue;
      indexed.dims = *dims;
      indexed.row_dim = row_dim;
      indexed.row_rank = rank;
      if (tile_has_rows) plan.leader_row = tiles[0];
      return;
    }
  }
  throw CompileError(format("the rows of {} of {} are not those of {} of {}",
                            layout::shape_text(shape), indexed.name(),
                            layout::shape_text(tile_shape), tile.name()))
      .help("the extents, apart from ones and the numbers of rows, must be equal");
}

void line_up_sides(GuardedCopy& plan, const Call& call, const Site& site) {
  plan.src_leads = plan.rows ? bool(call.option("dst_rows"))
                             : is_distributed(plan.src.region) && plan.dst.space() != Space::local;
  Side& leader = plan.src_leads ? plan.src : plan.dst;
  Side& follower = plan.src_leads ? plan.dst : plan.src;
  layout::Shape shape = shape_of(leader.region, site);
  leader.dims = *line_up(shape, shape);
  if (plan.rows) {
    check_same_dtype(plan.dst.region, plan.src.region);
    line_up_rows(plan, follower, site);
  } else {
    check_copy(plan.dst.region, plan.src.region, site);
    follower.dims = *line_up(shape_of(follower.region, site), shape);
  }
  if (plan.mask || plan.masks_bounds) return;
  for (const Side* side : {&plan.dst, &plan.src}) check_bounds(side->region, site);
}

// A box that no layout describes is found among the elements of its whole buffer.
std::optional<Refusal> locate(Side& side, const Site& site) {
  if (!is_distributed(side.region)) return std::nullopt;
  OrReason<Fragment> exact = fragment_of(side.region, site);
  bool is_exact = exact && exact->holders().count() == size_t(site.threads);
  OrReason<Fragment> fragment = is_exact ? exact : fragment_of(ir::whole(side.region.buffer), site);
  if (!fragment) return fragment.refusal();
  side.fragment = *fragment;
  for (const ir::Range& range : side.region.ranges)
    side.start.push_back(is_exact ? make_int(0) : cast(range.min, dtypes::i32));
  return std::nullopt;
}

bool have_same_owners(const Side& a, const Side& b) {
  if (!a.fragment || !b.fragment || a.fragment->tile.shape != b.fragment->tile.shape ||
      a.dims != b.dims || a.fragment->holders() != b.fragment->holders()) {
    return false;
  }
  for (size_t d = 0; d < a.start.size(); ++d) {
    if (!equal(a.start[d], b.start[d]) || a.fragment->owners(d) != b.fragment->owners(d))
      return false;
  }
  return true;
}

std::optional<Refusal> check_spaces(GuardedCopy& plan, const Site& site) {
  if (plan.is_async && (plan.src.space() != Space::global || plan.dst.space() != Space::shared))
    return decline("copies global to shared, not {} to {}", plan.src.space(), plan.dst.space());
  for (Side* side : {&plan.dst, &plan.src}) {
    if (side->space() == Space::tmem) return decline("does not reach tensor memory");
    if (side->space() == Space::local && side->row_dim)
      return decline("indexes rows in memory, and {} is in registers", side->name());
    if (auto refusal = locate(*side, site)) return refusal;
  }
  if (auto refusal = check_one_place(plan.dst.region.buffer)) return refusal;
  if (plan.dst.space() == Space::local) {
    if (!plan.reduce.empty())
      return decline("reduces into memory, and {} is in registers; use Tx.add", plan.dst.name());
    bool spread = plan.src.space() == Space::local && (plan.dst.fragment || plan.src.fragment);
    if (!spread || have_same_owners(plan.dst, plan.src)) return std::nullopt;
    return decline("{} and {} may give elements to different threads", plan.dst.name(),
                   plan.src.name());
  }
  if (plan.src.space() == Space::local && !plan.src.fragment && site.threads > 1)
    return each_has_its_own(plan.src.region.buffer, site);
  ir::Region written = plan.is_plain() ? plan.dst.region : ir::whole(plan.dst.region.buffer);
  if (plan.reduce.empty() && repeats_elements(written, site))
    return decline("writes in any order, but {} repeats its elements", plan.dst.name());
  return std::nullopt;
}

// Whether a copy without options is one that the variant for element loops does as well.
bool gains_nothing(const GuardedCopy& plan, const Call& call, const Site& site) {
  const Side& leader = plan.leader();
  if (!leader.fragment) {
    return site.threads == 1 || plan.dst.space() == Space::local ||
           call.allows(Allowance::one_thread_copy);
  }
  return plan.src.space() == plan.dst.space() && tile_of(leader.region, site);
}

// All that a side may touch.
ir::Region reach_of(const Side& side) {
  ir::Region region = side.region;
  for (size_t d = 0; d < region.ranges.size(); ++d) {
    if (side.is_indexed(d)) region.ranges[d] = ir::whole(region.buffer).ranges[d];
  }
  return region;
}

std::optional<Refusal> order_sides(GuardedCopy& plan, const Call& call, const Site& site) {
  const ir::Region& dst = plan.dst.region;
  const ir::Region& src = plan.src.region;
  if (!site.aliases().may_overlap(reach_of(plan.dst), reach_of(plan.src)) ||
      (!plan.rows && site.aliases().in_step(dst, src))) {
    return std::nullopt;
  }
  if (plan.dst.space() == Space::local || plan.is_async)
    return decline("needs {} and {} not to overlap", plan.dst.name(), plan.src.name());
  if (plan.is_plain()) {
    OrReason<Lowering> in_order = plan_element_copy(call, site);
    if (!in_order || dst.buffer->layout || src.buffer->layout)
      return decline("needs {} and {} not to overlap", plan.dst.name(), plan.src.name());
    plan.in_order = in_order->emit;
    plan.apart = in_order->apart;
  } else if (site.aliases().between(dst.buffer, src.buffer) == analysis::Aliasing::tensors) {
    plan.apart.push_back({site.pointers.origin(dst.buffer->data).storage,
                          site.pointers.origin(src.buffer->data).storage,
                          !plan.rows && site.aliases().in_step_if_one_tensor(src, dst)});
  } else {
    plan.deferred = true;
  }
  return std::nullopt;
}

// Whether a function of the coordinate reads what the copy writes. Another tensor is left to the
// launch to check.
bool reads_destination(const Expr& function, GuardedCopy& plan, const Site& site) {
  bool reads = false;
  ir::Region written = reach_of(plan.dst);
  analysis::Origin to = site.pointers.origin(written.buffer->data);
  visit(function, [&](const Expr& e) {
    bool is_pointer = e.op() == Op::Call && e->own_effect != Effect::none && !e->args.empty() &&
                      e[0].dtype().is_pointer();
    if (!is_pointer && (e.op() != Op::Load || !site.aliases().may_read(e, written))) return;
    analysis::Origin from = site.pointers.origin(e[0]);
    auto aliasing = site.pointers.aliasing(to, plan.dst.space(), from, e[0]->type.space);
    if (aliasing == analysis::Aliasing::tensors) {
      plan.apart.push_back({to.storage, from.storage});
    } else if (aliasing != analysis::Aliasing::never) {
      reads = true;
    }
  });
  return reads;
}

std::optional<Refusal> order_reads(GuardedCopy& plan, const Call& call, const Site& site) {
  if (auto refusal = order_sides(plan, call, site)) return refusal;
  if (reads_destination(plan.other, plan, site))
    return decline("needs other= not to read {}", plan.dst.name());
  for (const Expr& function : {plan.mask, plan.rows})
    plan.deferred = reads_destination(function, plan, site) || plan.deferred;
  if (!plan.deferred) return std::nullopt;
  if (as_int(plan.nest.turns()).value_or(INT64_MAX) > kMaxDeferredVectors) {
    return decline(
        "may overwrite, in {}, what it has yet to read, and a thread holds only a constant number "
        "of vectors, up to {}; copy through a third buffer",
        plan.dst.name(), kMaxDeferredVectors);
  }
  if (plan.dst.space() == Space::local) return std::nullopt;
  OrReason<Expr> barrier = group_barrier(call, site);
  if (!barrier) return barrier.refusal();
  plan.barrier = *barrier;
  return std::nullopt;
}

std::optional<Refusal> check_elements(GuardedCopy& plan, const Site& site) {
  DType dtype = plan.dtype();
  if (!dtype.is_number() || dtype.is_vector() || plan.bits() < 8 || plan.bits() > 64)
    return decline("moves numbers of 1 to 8 bytes, not {}; take a view as such a dtype", dtype);
  if (plan.other) plan.other = cast(plan.other, dtype);
  if (plan.is_async && plan.other) {
    bool is_zero = is_int(plan.other, 0) ||
                   is_int(reinterpret(plan.other, DType{DType::UInt, uint16_t(plan.bits())}), 0);
    if (!is_zero) return decline("fills only with other=0, not {}", plan.other);
  }
  for (const Expr& function : {plan.mask, plan.other, plan.rows}) {
    if (!function || !ir::is_per_element(function)) continue;
    for (const Expr& extent : shape_of(plan.leader().region, site)) {
      if (site.facts.within(extent, INT32_MIN, INT32_MAX)) continue;
      return decline("gives functions int32 coordinates, and the extent {} may be larger", extent);
    }
  }
  return plan.reduce.empty() ? std::nullopt : check_combines(dtype);
}

std::string summary(const GuardedCopy& plan) {
  std::vector<std::string> parts;
  if (plan.mask || plan.masks_bounds) parts.emplace_back(plan.mask ? "masked" : "masked to bounds");
  if (plan.rows) parts.emplace_back(plan.src.row_dim ? "gathers rows" : "scatters rows");
  if (!plan.reduce.empty()) parts.push_back("atomic " + plan.reduce);
  if (plan.deferred) parts.emplace_back("reads everything first");
  if (plan.in_order) parts.emplace_back("in one thread if the regions overlap");
  if (!plan.dst.widths.empty() || !plan.src.widths.empty())
    parts.emplace_back("by elements where a vector is partial or misaligned");
  return join(parts, ", ");
}

OrReason<Lowering> lower_guarded(const Call& call, const Site& site) {
  OrReason<GuardedCopy> plan = plan_guarded(call, site);
  if (!plan) return plan.refusal();
  return Lowering{.emit = [made = *plan, &site](Emitter& b) { emit_guarded(made, site, b); },
                  .detail = summary(*plan),
                  .apart = plan->apart,
                  .has_usual_path = true};
}

}  // namespace

OrReason<GuardedCopy> plan_guarded(const Call& call, const Site& site) {
  GuardedCopy plan{{call.region("dst")}, {call.region("src")}, call.op() == "copy_async"};
  read_options(plan, call);
  OrReason<std::string> hints = load_hints(call);
  if (!hints) return hints.refusal();
  plan.hints = *hints;
  line_up_sides(plan, call, site);
  if (auto refusal = check_spaces(plan, site)) return *refusal;
  if (auto refusal = check_elements(plan, site)) return *refusal;
  if (plan.is_plain() && !plan.is_async && !call.option("dispatch") &&
      gains_nothing(plan, call, site)) {
    return decline("leaves a copy with no options that it would not share out to the fallback");
  }
  if (auto refusal = plan_vectors(plan, site)) return *refusal;
  if (auto refusal = order_reads(plan, call, site)) return *refusal;
  return plan;
}

}  // namespace ws::tile::guarded

namespace ws::tile {

void add_guarded_copies(Variants& variants) {
  std::vector<std::string> options = {"mask", "other", "src_rows", "barrier"};
  variants.push_back({"copy_async", "ldgsts_guarded", 5, options, guarded::lower_guarded});
  options.insert(options.end(), {"dst_rows", "reduce"});
  options.insert(options.end(), kLoadHints.begin(), kLoadHints.end());
  variants.push_back({"copy", "vec_guarded", 5, options, guarded::lower_guarded});
}

}  // namespace ws::tile
