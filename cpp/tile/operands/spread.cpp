#include "tile/operands/spread.h"

#include <algorithm>
#include <numeric>

#include "expr/ops.h"

namespace ws::tile {
namespace {

bool is_marked(const std::vector<bool>& marks, size_t dim) {
  return dim < marks.size() && marks[dim];
}

// From the last dimension on, each takes the fewest of the remaining threads that cover it.
void deal_out_memory(Spread& spread, const Site& site) {
  int64_t used = 1;
  std::vector<LoopNest::Loop>& loops = spread.nest.loops;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    int64_t left = site.threads / used;
    int64_t takes = std::clamp<int64_t>(as_int(loop->extent).value_or(left), 1, left);
    while (left % takes != 0) ++takes;
    if (takes == 1) continue;
    spread.threads.push_back({loop->dim, 1, takes, used});
    spread.padded[loop->dim] = !site.facts.divides(takes, loop->extent);
    *loop = {loop->dim, site.facts.simplify(ceildiv(loop->extent, make_int(takes))), takes};
    used *= takes;
  }
  if (used < site.threads) spread.replicas.push_back({0, 1, site.threads / used, used});
}

Spread undivided(const ir::Region& region, const Site& site) {
  Spread spread{.region = region,
                .extents = layout::Shape(region.ranges.size(), make_int(1)),
                .padded = std::vector<bool>(region.ranges.size()),
                .start = Point(region.ranges.size(), make_int(0)),
                .nest = row_major_loops(region, site),
                .thread = site.thread};
  for (const LoopNest::Loop& loop : spread.nest.loops) spread.extents[loop.dim] = loop.extent;
  return spread;
}

std::optional<Refusal> locate_in_registers(Spread& spread, const Site& site) {
  const ir::Region& region = spread.region;
  OrReason<Fragment> fragment = covering_fragment_of(region, site);
  if (!fragment) {
    auto whole = covering_fragment_of(ir::whole(region.buffer), site);
    auto is_counted = [](const Expr& extent) { return as_int(extent).value_or(0) > 0; };
    if (!whole || !std::ranges::all_of(spread.extents, is_counted)) return fragment.refusal();
    fragment = whole;
    for (size_t d = 0; d < region.ranges.size(); ++d)
      spread.start[d] = site.facts.simplify(cast(region.ranges[d].min, dtypes::i32));
  }
  spread.fragment = *fragment;
  spread.threads = fragment->threads;
  spread.replicas = fragment->replicas;
  spread.nest = fragment->loop_nest();
  for (size_t d = 0; d < spread.padded.size(); ++d)
    spread.padded[d] = !is_int(spread.extents[d], fragment->tile.shape[d]);
  return std::nullopt;
}

// Whether a thread's index along `dim`, at the slot `own`, is below `stop`. Once the loops are
// unrolled, that is a constant for most slots, and neighbouring slots make the same test.
Expr ends_before(const Spread& spread, size_t dim, const Expr& own, int64_t stop) {
  int64_t run = stop;
  int64_t farthest = 0;
  Expr offset = make_int(0);
  for (const Digit& digit : spread.threads) {
    if (digit.dim != dim) continue;
    run = std::gcd(run, digit.weight);
    farthest += (digit.extent - 1) * digit.weight;
    offset = offset + number_among({digit}, spread.thread) * digit.weight;
  }
  Expr first = floordiv(own, run) * run;
  return logical_or(lt(first, stop - farthest), lt(first + offset, stop));
}

}  // namespace

Point Spread::coordinate(Point point) const {
  for (const Digit& digit : threads)
    point[digit.dim] = point[digit.dim] + number_among({digit}, thread) * digit.weight;
  for (size_t d = 0; d < point.size(); ++d) point[d] = point[d] - start[d];
  return point;
}

Expr Spread::element(const Point& point) const {
  return fragment ? fragment->element(point) : element_at(region, coordinate(point));
}

Expr Spread::is_real(const Point& point, const std::vector<bool>& ignored) const {
  Point at = coordinate(point);
  Expr real = make_bool(true);
  for (size_t d = 0; d < at.size(); ++d) {
    if (!padded[d] || is_marked(ignored, d)) continue;
    if (!is_int(start[d], 0)) real = logical_and(real, ge(at[d], 0));
    int64_t stop = as_int(start[d] + extents[d]).value_or(0);
    real = logical_and(real, nest.in_registers && stop > 0
                                 ? ends_before(*this, d, point[d], stop)
                                 : lt(cast(at[d], extents[d].dtype()), extents[d]));
  }
  return real;
}

Expr Spread::is_first_copy() const { return eq(number_among(replicas, thread), 0); }

Expr Spread::writes(const Point& point) const {
  return in_memory() ? logical_and(is_first_copy(), is_real(point)) : is_real(point);
}

OrReason<Spread> spread_of(const ir::Region& region, const Site& site) {
  check_bounds(region, site);
  const ir::BufferNode& buffer = *region.buffer;
  if (buffer.space() == Space::tmem)
    return decline("does not reach tensor memory; copy {} to registers", buffer.name);
  Spread spread = undivided(region, site);
  if (spread.in_memory()) {
    deal_out_memory(spread, site);
    return spread;
  }
  if (!is_distributed(region)) {
    if (site.threads > 1) spread.replicas.push_back({0, 1, site.threads, 1});
    return spread;
  }
  if (site.scope == ir::Level::thread) return *check_one_threads(region);
  if (auto refusal = locate_in_registers(spread, site)) return *refusal;
  return spread;
}

OrReason<Spread> source_spread_of(const ir::Region& region, const Site& site) {
  if (site.scope != ir::Level::thread && region.buffer->space() == Space::local &&
      !is_distributed(region)) {
    return fragment_of(region, site).refusal();
  }
  return spread_of(region, site);
}

std::optional<Spread> spread_like(const Spread& tile, const Following& dims,
                                  const ir::Region& memory, const Site& site) {
  Spread spread = undivided(memory, site);
  if (spread.nest.loops.size() != long_dimensions(tile.extents).size()) return std::nullopt;
  for (size_t d = 0; d < dims.size(); ++d) {
    if (!dims[d] && tile.padded[d]) return std::nullopt;
    if (!dims[d]) continue;
    spread.padded[*dims[d]] = tile.padded[d];
    spread.start[*dims[d]] = tile.start[d];
  }
  spread.threads = tile.threads;
  spread.replicas = tile.replicas;
  spread.nest.loops = tile.nest.loops;
  spread.nest.in_registers = true;
  for (Digit& digit : spread.threads) digit.dim = *dims[digit.dim];
  for (LoopNest::Loop& loop : spread.nest.loops) loop.dim = *dims[loop.dim];
  return spread;
}

// Two periodic sequences that agree for as long as both periods together agree for ever.
bool dealt_alike(const std::vector<Digit>& a, std::optional<size_t> a_dim,
                 const std::vector<Digit>& b, std::optional<size_t> b_dim) {
  auto period = [](const std::vector<Digit>& digits, std::optional<size_t> dim) {
    int64_t longest = 1;
    for (const Digit& digit : digits) {
      if (digit.dim == dim) longest = std::max(longest, digit.weight * digit.extent);
    }
    return longest;
  };
  auto owner = [](const std::vector<Digit>& digits, std::optional<size_t> dim, int64_t index) {
    int64_t thread = 0;
    for (const Digit& digit : digits) {
      if (digit.dim == dim) thread += index / digit.weight % digit.extent * digit.stride;
    }
    return thread;
  };
  int64_t count = period(a, a_dim) + period(b, b_dim);
  for (int64_t index = 0; index < count; ++index) {
    if (owner(a, a_dim, index) != owner(b, b_dim, index)) return false;
  }
  return true;
}

Expr number_among(const std::vector<Digit>& digits, const Expr& thread) {
  Expr number = make_int(0);
  for (const Digit& digit : digits)
    number = number * digit.extent + floormod(floordiv(thread, digit.stride), digit.extent);
  return number;
}

int64_t count_of(const std::vector<Digit>& digits) {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.extent;
  return count;
}

Expr row_major_index(const Point& coordinate, const layout::Shape& extents,
                     const std::vector<bool>& ignored) {
  Expr index = make_int(0);
  for (size_t d : long_dimensions(extents)) {
    if (!is_marked(ignored, d)) index = index * extents[d] + coordinate[d];
  }
  return cast(index, dtypes::i32);
}

Expr turn_at(const LoopNest& nest, const Point& point) {
  Expr turn = make_int(0);
  for (const auto& [dim, extent, weight] : nest.loops) {
    if (!is_int(extent, 0)) turn = turn * extent + floormod(floordiv(point[dim], weight), extent);
  }
  return turn;
}

LaneSplit split_at_warp(const Digit& digit, const Site& site) {
  bool is_bits = site.threads % kWarpSize == 0 && kWarpSize % digit.stride == 0;
  int64_t lanes = is_bits ? std::gcd(digit.extent, kWarpSize / digit.stride) : 1;
  return {{digit.dim, digit.weight, lanes, digit.stride},
          {digit.dim, digit.weight * lanes, digit.extent / lanes, digit.stride * lanes}};
}

}  // namespace ws::tile
