#include "tile/copy_async/tma_box.h"

#include <algorithm>

#include "arch/tensor_map.h"
#include "arith/sizes.h"
#include "expr/ops.h"

namespace ws::tile {
namespace {

using arith::exact_quotient;
using Dimensions = std::vector<MapDimension>;

constexpr int64_t kMaxBoxSide = 256;
constexpr int64_t kRowBits = 128;      // Rows and strides are multiples of this.
constexpr int64_t kSharedBits = 1024;  // Each box starts on a multiple of this.

// A start is in bounds or near them, so a factor that is written in it divides it.
std::optional<Expr> divided(const Expr& e, int64_t by, const Site& site) {
  if (auto quotient = exact_quotient(site.facts.simplify(e), make_int(by))) return quotient;
  return site.facts.divides(by, e) ? std::optional(floordiv(e, by)) : std::nullopt;
}

// Appends a dimension for each iter, outermost first, with the region's extent on it as the box.
bool add_iters(Iters iters, const Expr& start, int64_t extent, const Site& site, Dimensions& out) {
  if (iters.empty()) return extent == 1;
  Iter last = iters.back();
  iters.pop_back();
  if (iters.empty()) {
    out.push_back({last.extent, last.stride, start, extent});
    return true;
  }
  auto radix = as_int(last.extent);
  if (!radix) return false;
  if (auto whole = divided(start, *radix, site); whole && extent % *radix == 0) {
    if (!add_iters(iters, *whole, extent / *radix, site, out)) return false;
    out.push_back({last.extent, last.stride, make_int(0), *radix});
    return true;
  }
  Expr digit = site.facts.simplify(floormod(start, *radix));
  if (!site.facts.within(digit, 0, *radix - extent)) return false;
  if (!add_iters(iters, floordiv(start, *radix), 1, site, out)) return false;
  out.push_back({last.extent, last.stride, digit, extent});
  return true;
}

// Outermost first.
OrReason<Dimensions> dimensions_of(const ir::Region& global, const Site& site) {
  const ir::Buffer& buffer = global.buffer;
  layout::Layout layout = layout_of(buffer);
  std::optional<layout::Grouped> grouped = try_group(layout, buffer->shape);
  if (!grouped || layout.swizzle || !layout.replica.empty() || has_thread_axes(layout)) {
    return decline("needs strides for {}, which is {}", buffer->name, layout);
  }
  Dimensions dimensions;
  for (size_t d = 0; d < global.ranges.size(); ++d) {
    const auto& [start, extent] = global.ranges[d];
    auto count = as_int(site.facts.simplify(extent));
    if (!count || *count < 1)
      return decline("needs constant extents; one of {} is {}", buffer->name, extent);
    Iters iters = grouped->dimension(d);
    if (!add_iters(iters.size() == 1 ? iters : layout::merged(iters), start, *count, site,
                   dimensions)) {
      return decline("{} elements from {} are not a box in dimension {} of {}", *count, start, d,
                     layout);
    }
  }
  return dimensions;
}

// Makes `inner` part of `outer`, if the region covers it whole and the two are contiguous.
bool absorb(MapDimension& outer, const MapDimension& inner) {
  bool whole = is_int(inner.start, 0) && is_int(inner.size, inner.box);
  // Coordinates are int32.
  if (!whole || as_int(outer.size).value_or(INT32_MAX) >= INT32_MAX / inner.box ||
      !arith::same_size(outer.stride, arith::size_product(inner.stride, inner.size))) {
    return false;
  }
  outer = {arith::size_product(outer.size, inner.size), inner.stride, outer.start * inner.box,
           outer.box * inner.box};
  return true;
}

// Joins each dimension to the one outside it, where it can be.
Dimensions joined(const Dimensions& dimensions) {
  Dimensions result;
  for (const MapDimension& inner : dimensions) {
    if (result.empty() || !absorb(result.back(), inner)) result.push_back(inner);
  }
  return result;
}

// Joins dimensions that are neighbours in both memories though not in the buffer's shape, as those
// of interleaved scale factors are.
void join_interleaved(Dimensions& dimensions, std::vector<BoxStep>& steps) {
  for (size_t i = steps.size(); i-- > 1;) {
    BoxStep inner = steps[i];
    BoxStep outer = steps[i - 1];
    if (inner.count != dimensions[inner.dimension].box || outer.along_dimension != 1 ||
        outer.in_shared != inner.in_shared * inner.count ||
        !absorb(dimensions[outer.dimension], dimensions[inner.dimension])) {
      continue;
    }
    for (BoxStep& step : steps) {
      if (step.dimension == outer.dimension) step.along_dimension *= inner.count;
    }
    steps[i - 1] = {outer.count * inner.count, outer.dimension, 1, inner.in_shared};
    steps.erase(steps.begin() + ptrdiff_t(i));
    dimensions.erase(dimensions.begin() + ptrdiff_t(inner.dimension));
    for (BoxStep& step : steps) {
      if (step.dimension > inner.dimension) --step.dimension;
    }
  }
}

// The region as digits that are regular in both memories, smallest step in shared memory last.
std::optional<std::vector<BoxStep>> steps_of(const Dimensions& dimensions, const Tile& shared) {
  Iters iters = layout::merged(shared.layout().shard);
  std::vector<BoxStep> steps;
  int64_t taken = 1;  // Of the last iter.
  for (size_t d = dimensions.size(); d-- > 0;) {
    for (int64_t along = 1; along < dimensions[d].box;) {
      int64_t in_global = dimensions[d].box / along;
      int64_t in_shared = extent_of(iters.back()) / taken;
      int64_t count = std::min(in_global, in_shared);
      if (in_global % count != 0 || in_shared % count != 0 || !as_int(iters.back().stride))
        return std::nullopt;
      steps.push_back({count, d, along, *as_int(iters.back().stride) * taken});
      along *= count;
      taken = count == in_shared ? 1 : taken * count;
      if (count == in_shared) iters.pop_back();
    }
  }
  std::stable_sort(steps.begin(), steps.end(),
                   [](const BoxStep& a, const BoxStep& b) { return a.in_shared > b.in_shared; });
  return steps;
}

// Grows a box one side at a time, in the order of shared memory, for as long as it stays dense.
class BoxGrower {
 public:
  BoxGrower(Dimensions dimensions, std::vector<BoxStep> steps, int bits, int64_t row,
            const Site& site)
      : dimensions_(std::move(dimensions)),
        steps_(std::move(steps)),
        bits_(bits),
        row_(row),
        site_(site) {
    for (MapDimension& dimension : dimensions_) dimension.box = 1;
  }

  Boxes grow() {
    while (!steps_.empty() && steps_.back().in_shared == elements_) {
      int64_t side = side_from(steps_.back());
      if (side == 1 || (steps_.back().along_dimension > 1 && !split(steps_.back()))) break;
      BoxStep& step = steps_.back();
      dimensions_[step.dimension].box = side;
      order_.push_back(step.dimension);
      elements_ *= side;
      step = {step.count / side, step.dimension, side, elements_};
      if (step.count == 1) steps_.pop_back();
    }
    for (size_t d = dimensions_.size(); d-- > 0;) {
      bool trivial =
          is_int(dimensions_[d].size, 1) && is_int(dimensions_[d].start, 0) && !is_stepped(d);
      if (!trivial && place_of(d) == order_.size()) order_.push_back(d);
    }
    Boxes boxes{{}, steps_};
    for (size_t d : order_) boxes.dimensions.push_back(dimensions_[d]);
    for (BoxStep& step : boxes.steps) step.dimension = place_of(step.dimension);
    return boxes;
  }

 private:
  size_t place_of(size_t d) const {
    return std::find(order_.begin(), order_.end(), d) - order_.begin();
  }

  bool is_stepped(size_t d) const {
    return std::any_of(steps_.begin(), steps_.end(),
                       [&](const BoxStep& s) { return s.dimension == d; });
  }

  // The longest legal side that divides the step. What is left over starts further boxes, which
  // must be aligned.
  int64_t side_from(const BoxStep& step) const {
    int64_t longest = order_.empty() && row_ > 0 ? row_ : kMaxBoxSide;
    if (step.count <= longest) return step.count;
    for (int64_t unit : {kSharedBits, kRowBits}) {
      for (int64_t side = longest; side > 1; --side) {
        if (step.count % side == 0 && (elements_ * side * bits_ % unit == 0 || side == row_))
          return side;
      }
    }
    return 1;
  }

  // Gives a step that passes whole boxes along its dimension a dimension of its own. The inner
  // one no longer sees the buffer's edge, so both the size and the start must be whole boxes.
  bool split(const BoxStep& first) {
    size_t old = first.dimension;
    int64_t inner = first.along_dimension;
    MapDimension whole = dimensions_[old];
    std::optional<Expr> size = divided(whole.size, inner, site_);
    std::optional<Expr> start = divided(whole.start, inner, site_);
    if (!size || !start || whole.box != inner || dimensions_.size() >= TensorMap::max_rank)
      return false;
    dimensions_[old] = {make_int(inner), whole.stride, make_int(0), inner};
    dimensions_.push_back({*size, arith::size_product(whole.stride, make_int(inner)), *start, 1});
    for (BoxStep& step : steps_) {
      if (step.dimension != old) continue;
      step.dimension = dimensions_.size() - 1;
      step.along_dimension /= inner;
    }
    return true;
  }

  Dimensions dimensions_;
  std::vector<BoxStep> steps_;
  int bits_;
  int64_t row_;
  const Site& site_;
  std::vector<size_t> order_;  // Of the map's dimensions.
  int64_t elements_ = 1;
};

OrReason<Boxes> boxes_over(Dimensions dimensions, const Tile& shared, int64_t row,
                           const Site& site) {
  std::optional<std::vector<BoxStep>> steps = steps_of(dimensions, shared);
  if (!steps)
    return decline("the iters of {} do not nest with the region's extents", shared.layout());
  if (steps->empty() || steps->back().in_shared != 1 || steps->back().along_dimension != 1 ||
      !is_int(dimensions[steps->back().dimension].stride, 1)) {
    return decline("cannot transpose: no run of the region is adjacent in both memories");
  }
  Boxes boxes = BoxGrower(dimensions, *steps, shared.bits(), row, site).grow();
  std::optional<Refusal> refusal = check_limits(boxes, shared.bits(), row);
  if (!refusal) return boxes;
  join_interleaved(dimensions, *steps);
  boxes = BoxGrower(dimensions, *steps, shared.bits(), row, site).grow();
  if (check_limits(boxes, shared.bits(), row)) return *refusal;
  return boxes;
}

}  // namespace

int64_t Boxes::count() const {
  int64_t total = 1;
  for (const BoxStep& step : steps) total *= step.count;
  return total;
}

int64_t Boxes::elements_in_box() const {
  int64_t total = 1;
  for (const MapDimension& dimension : dimensions) total *= dimension.box;
  return total;
}

OrReason<Boxes> explicit_box(const ir::Region& global, const Site& site) {
  OrReason<Dimensions> dimensions = dimensions_of(global, site);
  if (!dimensions) return dimensions.refusal();
  if (dimensions->size() > global.ranges.size() || dimensions->empty()) {
    return decline("needs one iter for each dimension of {}", global.buffer->name);
  }
  return Boxes{{dimensions->rbegin(), dimensions->rend()}};
}

OrReason<Boxes> automatic_boxes(const ir::Region& global, const Tile& shared, int64_t row,
                                const Site& site) {
  OrReason<Dimensions> dimensions = dimensions_of(global, site);
  if (!dimensions) return dimensions.refusal();
  OrReason<Boxes> plain = boxes_over(*dimensions, shared, row, site);
  OrReason<Boxes> flat = boxes_over(joined(*dimensions), shared, row, site);
  return flat && (!plain || flat->count() < plain->count()) ? flat : plain;
}

std::optional<Refusal> check_limits(const Boxes& boxes, int bits, int64_t row) {
  if (boxes.dimensions.size() > TensorMap::max_rank) {
    return decline("a tensor map has at most 5 dimensions; this needs {}", boxes.dimensions.size());
  }
  const MapDimension& inner = boxes.dimensions[0];
  if (!is_int(inner.stride, 1)) return decline("needs a last stride of 1, not {}", inner.stride);
  int64_t inner_bytes = inner.box * bits / 8;
  if (inner.box * bits % kRowBits != 0) {
    return decline("a box's rows are a multiple of 16 bytes; these have {}", inner_bytes);
  }
  // The unit spaces narrower rows a whole swizzle apart, which no dense layout does.
  if (row > 0 && inner.box != row && (inner.box > row || boxes.elements_in_box() > inner.box)) {
    return decline("a box's rows are as wide as the {}-byte swizzle; these have {}", row * bits / 8,
                   inner_bytes);
  }
  if (as_int(inner.start).value_or(0) * bits % kRowBits != 0) {
    return decline("a box starts on 16 bytes, and column {} does not", inner.start);
  }
  for (const MapDimension& dimension : boxes.dimensions) {
    if (dimension.box > kMaxBoxSide)
      return decline("a box's sides are at most 256; one is {}", dimension.box);
    int64_t stride = as_int(dimension.stride).value_or(0);
    if (&dimension != &inner && (stride < 0 || stride * bits % kRowBits != 0)) {
      return decline("global strides are multiples of 16 bytes; one is {}", stride * bits / 8);
    }
  }
  for (const BoxStep& step : boxes.steps) {
    if (step.in_shared * bits % kSharedBits == 0) continue;
    return decline("boxes start on 128 bytes of shared memory; these are {} apart",
                   step.in_shared * bits / 8);
  }
  return std::nullopt;
}

}  // namespace ws::tile
