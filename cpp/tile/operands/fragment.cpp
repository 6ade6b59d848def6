#include "tile/operands/fragment.h"

#include <algorithm>

#include "expr/ops.h"

namespace ws::tile {
namespace {

constexpr int64_t kMaxFragmentElements = int64_t{1} << 22;  // Far more than a CTA has registers.

// A run-time stride reads as the largest, which puts its loop outermost.
Digit digit_of(const Iter& iter, size_t dim, int64_t weight) {
  return {dim, weight, extent_of(iter), as_int(iter.stride).value_or(INT64_MAX)};
}

}  // namespace

int64_t distance_of(const std::vector<Digit>& digits, const Indices& place) {
  int64_t total = 0;
  for (const Digit& digit : digits)
    total += place[digit.dim] / digit.weight % digit.extent * digit.stride;
  return total;
}

Expr distance_of(const std::vector<Digit>& digits, const Point& place) {
  Expr total = make_int(0);
  for (const Digit& digit : digits)
    total = total + floormod(floordiv(place[digit.dim], digit.weight), digit.extent) * digit.stride;
  return total;
}

Expr Fragment::distance(const Point& point) const {
  Expr total = make_int(0);
  for (size_t d = 0; d < point.size(); ++d) {
    total = total + tile.distance(layout::merged(tile.grouped.dimension(d)), point[d]);
  }
  return total;
}

std::vector<int64_t> Fragment::owners(size_t dim) const {
  std::vector<int64_t> result(tile.shape[dim]);
  for (const Digit& digit : threads) {
    if (digit.dim != dim) continue;
    for (int64_t x = 0; x < tile.shape[dim]; ++x) {
      result[x] += x / digit.weight % digit.extent * digit.stride;
    }
  }
  return result;
}

analysis::Threads Fragment::holders() const {
  analysis::Threads result = 1;
  for (const std::vector<Digit>* digits : {&threads, &replicas}) {
    for (const Digit& digit : *digits) {
      analysis::Threads first = result;
      for (int64_t i = 1; i < digit.extent; ++i) result |= first << i * digit.stride;
    }
  }
  return result;
}

LoopNest Fragment::loop_nest() const {
  LoopNest result{.rank = tile.shape.size(), .in_registers = true};
  for (const Digit& slot : slots)
    result.loops.push_back({slot.dim, make_int(slot.extent), slot.weight});
  return result;
}

OrReason<Fragment> fragment_of(const ir::Region& region, const Site& site) {
  const std::string& name = region.buffer->name;
  if (region.buffer->space() != Space::local) {
    return decline("needs {} in registers, not in {} memory", name, region.buffer->scope);
  }
  auto tile = tile_of(region, site);
  if (!tile) return tile.refusal();
  if (!tile->distributed) {
    return decline(
        "needs a tile that is spread over the {}; {} is one thread's, so pass the tile "
        "and not its .local(), or use thread scope",
        site.scope, name);
  }
  if (tile->size() > kMaxFragmentElements)
    return decline("takes at most {} elements", kMaxFragmentElements);
  if (!is_int(along(tile->layout().offset, Axis::tx), 0)) {
    return decline("needs the region of {} to start at the first thread of the group", name);
  }
  Fragment fragment{.tile = *tile};
  for (size_t d = 0; d < tile->shape.size(); ++d) {
    int64_t weight = tile->shape[d];
    for (const Iter& iter : layout::merged(tile->grouped.dimension(d))) {
      weight /= extent_of(iter);
      if (extent_of(iter) == 1) continue;
      (moves_thread(iter) ? fragment.threads : fragment.slots).push_back(digit_of(iter, d, weight));
    }
  }
  for (const Iter& iter : layout::merged(tile->layout().replica)) {
    if (extent_of(iter) == 1 || is_int(iter.stride, 0)) continue;
    if (!moves_thread(iter)) return decline("takes no copies of {} within one thread", name);
    fragment.replicas.push_back(digit_of(iter, 0, 1));
  }
  for (const Digit& digit : fragment.threads) {
    if (digit.stride > 0 && digit.stride < site.threads) continue;
    return decline("needs constant thread strides within the group; {} is {}", name,
                   layout_of(region.buffer));
  }
  std::stable_sort(fragment.slots.begin(), fragment.slots.end(),
                   [](const Digit& a, const Digit& b) { return a.stride > b.stride; });
  return fragment;
}

OrReason<Fragment> covering_fragment_of(const ir::Region& region, const Site& site) {
  auto fragment = fragment_of(region, site);
  if (!fragment) return fragment;
  std::vector<Digit> digits = fragment->threads;
  digits.insert(digits.end(), fragment->replicas.begin(), fragment->replicas.end());
  std::sort(digits.begin(), digits.end(),
            [](const Digit& a, const Digit& b) { return a.stride < b.stride; });
  int64_t covered = 1;
  for (const Digit& digit : digits) covered = digit.stride == covered ? covered * digit.extent : 0;
  if (covered == site.threads) return fragment;
  return decline("needs {} to give each of the {} threads one share; its region is {}",
                 region.buffer->name, site.threads, fragment->tile.layout());
}

std::optional<Refusal> check_no_bystanders(const Fragment& dst, const Site& site) {
  const ir::Buffer& view = dst.tile.buffer;
  for (const ir::Buffer& whole :
       {view, site.pointers.owner(site.pointers.origin(view->data).storage)}) {
    if (!whole) continue;
    if (auto all = fragment_of(ir::whole(whole), site);
        all && (all->holders() & ~dst.holders()).any())
      return decline("writes in every thread, and only some hold this part of {}", view->name);
  }
  return std::nullopt;
}

int64_t run_along(const Tile& tile, size_t dim, int64_t weight, const Site& site) {
  Iters stepped;
  Iters others;
  for (size_t d = 0; d < tile.shape.size(); ++d) {
    int64_t below = tile.shape[d];
    for (const Iter& iter : layout::merged(tile.grouped.dimension(d))) {
      below /= extent_of(iter);
      if (extent_of(iter) == 1 || iter.axis != Axis::m) continue;
      (d == dim && below == weight ? stepped : others).push_back(iter);
    }
  }
  return aligned_run(tile, stepped, others, site);
}

}  // namespace ws::tile
