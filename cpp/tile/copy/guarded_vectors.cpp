// How a guarded copy is cut into vectors, and which thread takes each.
#include <algorithm>
#include <bit>
#include <numeric>

#include "expr/ops.h"
#include "tile/copy/combine.h"
#include "tile/copy/guarded.h"
#include "tile/elementwise/operation.h"

namespace ws::tile::guarded {
namespace {

using Side = GuardedCopy::Side;

// Powers of two, in elements, for vectors that start at multiples of their length in the region.
struct Run {
  int64_t adjacent = 1;  // These are adjacent in memory,
  int64_t aligned = 1;   // and these are also aligned, if the storage is.
};

std::optional<std::vector<Iters>> iters_by_dimension(const ir::Buffer& buffer) {
  layout::Layout whole = layout_of(buffer);
  std::optional<layout::Grouped> grouped;
  if (buffer->layout) grouped = try_group(whole, buffer->shape);
  if (buffer->layout && !grouped) return std::nullopt;
  std::vector<Iters> dims;
  dims.reserve(buffer->shape.size());
  for (size_t d = 0; d < buffer->shape.size(); ++d)
    dims.push_back(layout::merged(grouped ? grouped->dimension(d) : Iters{whole.shard[d]}));
  return dims;
}

Run run_of(const Side& side, size_t along, int64_t most, const Site& site) {
  const ir::Buffer& buffer = side.region.buffer;
  auto dim = size_t(std::ranges::find(side.dims, along) - side.dims.begin());
  if (dim == side.dims.size() || side.space() == Space::local) return {};
  auto dims = iters_by_dimension(buffer);
  if (!dims || (*dims)[dim].empty()) return {};
  Iter inner = (*dims)[dim].back();
  if (inner.axis != Axis::m || !is_int(inner.stride, 1)) return {};
  (*dims)[dim].pop_back();

  layout::Layout whole = layout_of(buffer);
  std::vector<Expr> offsets{side.region.ranges[dim].min, buffer->elem_offset,
                            layout::along(whole.offset, Axis::m)};
  for (const Iters& iters : *dims) {
    for (const Iter& iter : iters) offsets.push_back(iter.stride);
  }
  bool is_split = !(*dims)[dim].empty();
  if (is_split) offsets.push_back(inner.extent);
  if (whole.swizzle) offsets.push_back(make_int(whole.swizzle->run()));
  int64_t aligned = std::min(most, site.alignment(buffer->data) / buffer->dtype.bytes());
  for (const Expr& offset : offsets) aligned = std::min(aligned, site.facts.alignment(offset));
  aligned = std::max<int64_t>(aligned, 1);
  return {is_split || whole.swizzle ? aligned : most, aligned};
}

// How long a vector along a dimension of the leader is worth making.
int64_t useful_length(const GuardedCopy& plan, size_t dim, const Site& site) {
  if (dim == plan.leader_row) return 1;
  int64_t most = 128 / plan.bits();
  const Side& leader = plan.leader();
  auto extent = as_int(shape_of(leader.region, site)[dim]);
  if (extent)
    most = std::min(most, int64_t(std::bit_ceil(uint64_t(std::max<int64_t>(*extent, 1)))));
  if (leader.fragment) {
    int64_t adjacent = 1;
    for (const Digit& slot : leader.fragment->slots) {
      if (slot.dim == dim && slot.weight == 1) adjacent = slot.extent;
    }
    most = std::gcd(std::min(most, site.facts.alignment(leader.start[dim])), adjacent);
  } else if (plan.nest.in_registers) {
    most = std::gcd(most, extent.value_or(1));
  }
  return std::max(run_of(plan.dst, dim, most, site).adjacent,
                  run_of(plan.src, dim, most, site).adjacent);
}

// Global memory's contiguous dimension comes before shared memory's, and a later before an earlier.
void choose_vector(GuardedCopy& plan, const Site& site) {
  std::pair<bool, int64_t> best{false, 0};
  for (size_t dim : long_dimensions(shape_of(plan.leader().region, site))) {
    auto coalesces = [&](const Side& side) {
      return side.space() == Space::global && run_of(side, dim, 2, site).adjacent > 1;
    };
    int64_t length = useful_length(plan, dim, site);
    std::pair score{length > 1 && (coalesces(plan.src) || coalesces(plan.dst)), length};
    if (score < best) continue;
    best = score;
    plan.along = dim;
    plan.vector = length;
  }
}

// A tensor's address is tested even where its offsets are aligned, unless its alignment is
// declared.
bool trusts_storage(const Side& side, const Site& site) {
  ir::Buffer owner = site.pointers.owner(site.pointers.origin(side.region.buffer->data).storage);
  return owner && (side.space() == Space::shared || owner->align != 0);
}

void choose_widths(GuardedCopy& plan, const Site& site) {
  for (Side* side : {&plan.dst, &plan.src}) {
    Run run = run_of(*side, plan.along, plan.vector, site);
    side->aligned = run.aligned;
    side->is_trusted = trusts_storage(*side, site);
    int64_t most = plan.vector;
    if (side == &plan.dst && !plan.reduce.empty())
      most = most_combined(plan.reduce, plan.dtype(), side->space(), site);
    for (int64_t width : {std::min(run.adjacent, most), std::min(run.aligned, most)}) {
      bool fills_words = width > 1 && width * plan.bits() >= plan.word_bits();
      if (fills_words && std::ranges::count(side->widths, width) == 0)
        side->widths.push_back(width);
    }
  }
}

// cp.async has one width for both sides, of 4 bytes or more.
std::optional<Refusal> choose_async_widths(GuardedCopy& plan, const Site& site) {
  Run to = run_of(plan.dst, plan.along, plan.vector, site);
  Run from = run_of(plan.src, plan.along, plan.vector, site);
  int64_t adjacent = std::min(to.adjacent, from.adjacent);
  int64_t aligned = std::min(to.aligned, from.aligned);
  int64_t least = std::max(32 / plan.bits(), 1);
  if (int64_t run = plan.is_plain() ? aligned : adjacent; run < least)
    return decline("needs aligned runs of 4 bytes; these have {}", plan.dtype().bytes(run));
  plan.src.widths = {adjacent};
  if (std::max(aligned, least) < adjacent) plan.src.widths.push_back(std::max(aligned, least));
  return std::nullopt;
}

std::optional<Refusal> walk_fragment(GuardedCopy& plan, const Site& site) {
  const Side& leader = plan.leader();
  const Fragment& fragment = *leader.fragment;
  Iters thread_iters;
  for (const Digit& digit : fragment.threads)
    thread_iters.push_back(layout::make_iter(digit.extent, digit.stride, Axis::tx));
  OrReason<Owner> owner = owner_of(fragment.tile, thread_iters, site.thread, site);
  if (!owner) return owner.refusal();
  plan.takes_part = plan.src_leads ? owner->holds_first_copy : owner->holds;
  for (size_t i = 0; i < fragment.threads.size(); ++i) {
    Expr& index = plan.origin[fragment.threads[i].dim];
    index = index + owner->digits[i] * fragment.threads[i].weight;
  }
  layout::Shape shape = shape_of(leader.region, site);
  for (size_t d = 0; d < shape.size(); ++d) {
    plan.origin[d] = plan.origin[d] - leader.start[d];
    if (!is_int(shape[d], fragment.tile.shape[d])) plan.ragged.push_back(d);
  }
  plan.nest = fragment.loop_nest();
  return std::nullopt;
}

// Consecutive threads take consecutive vectors.
void walk_memory(GuardedCopy& plan, const Site& site) {
  bool in_registers = plan.nest.in_registers;
  plan.nest = row_major_loops(plan.leader().region, site);
  plan.nest.in_registers = in_registers;
  std::ranges::stable_partition(plan.nest.loops,
                                [&](const LoopNest::Loop& loop) { return loop.dim != plan.along; });
  if (!plan.nest.loops.empty() && !site.facts.divides(plan.vector, plan.nest.loops.back().extent))
    plan.ragged.push_back(plan.along);
  if (in_registers) return;
  plan.nest.threads = site.threads;
  plan.nest.thread = site.thread;
}

// Whether the mask takes all of each vector or none, as `j // 8 < n` does with vectors of 8.
bool masks_vectors(const GuardedCopy& plan, const Site& site) {
  if (!plan.mask || plan.vector == 1 || plan.leader().fragment) return false;
  Point point(plan.origin.size());
  std::ranges::generate(point, [] { return make_var("at"); });
  Expr first = floormod(point[plan.along], INT32_MAX / plan.vector) * plan.vector;
  auto wanted = [&](int64_t e) {
    point[plan.along] = first + e;
    return site.facts.simplify(at_coordinate(plan.mask, point));
  };
  for (int64_t e = 1; e < plan.vector; ++e) {
    if (!equal(wanted(e), wanted(0))) return false;
  }
  return true;
}

bool splits_vectors(const GuardedCopy& plan, const Site& site) {
  auto is_whole = [&](const Expr& count) { return site.facts.divides(plan.vector, count); };
  if (plan.vector == 1) return false;
  if (!is_whole(plan.leader().region.ranges[plan.along].extent)) return true;
  for (const Side* side : {&plan.dst, &plan.src}) {
    auto dim = size_t(std::ranges::find(side->dims, plan.along) - side->dims.begin());
    bool is_clipped = plan.masks_bounds || (plan.other && side == &plan.dst);
    if (side->fragment || !is_clipped) continue;
    const auto& [min, extent] = side->region.ranges[dim];
    const Expr& edge = side->region.buffer->shape[dim];
    bool ends_inside = site.facts.within(cast(edge, dtypes::i64) - min - extent, 0, INT64_MAX);
    if (!is_whole(min) || !(ends_inside || is_whole(edge))) return true;
  }
  return false;
}

}  // namespace

std::optional<Refusal> plan_vectors(GuardedCopy& plan, const Site& site) {
  plan.nest.in_registers = plan.dst.space() == Space::local || plan.src.space() == Space::local;
  plan.origin = Point(plan.leader().region.ranges.size(), make_int(0));
  plan.takes_part = make_bool(true);
  choose_vector(plan, site);
  if (!plan.leader().fragment) {
    walk_memory(plan, site);
  } else if (auto refusal = walk_fragment(plan, site)) {
    return refusal;
  }
  for (LoopNest::Loop& loop : plan.nest.loops) {
    if (loop.dim != plan.along || loop.weight != 1) continue;
    loop = {loop.dim, ceildiv(loop.extent, make_int(plan.vector)), plan.vector};
  }
  plan.masks_vectors = masks_vectors(plan, site);
  plan.splits_vectors = splits_vectors(plan, site);
  choose_widths(plan, site);
  return plan.is_async ? choose_async_widths(plan, site) : std::nullopt;
}

}  // namespace ws::tile::guarded
