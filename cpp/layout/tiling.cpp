// Products of two layouts, and their inverses.
#include <algorithm>

#include "arith/sizes.h"
#include "expr/ops.h"
#include "layout/algebra.h"
#include "support/error.h"

namespace ws::layout {
namespace {

using arith::exact_quotient;
using arith::size_product;

// An inverse tries every way to share the replicas between the two factors.
constexpr size_t kMaxSearchedReplicas = 10;

void check_ranks(const Shape& a, const Shape& b) {
  if (a.size() == b.size()) return;
  throw CompileError(format("the shapes {} and {} differ in rank", shape_text(a), shape_text(b)));
}

std::optional<Shape> divide(const Shape& whole, const Shape& part) {
  check_ranks(whole, part);
  Shape counts;
  for (size_t d = 0; d < whole.size(); ++d) {
    std::optional<Expr> count = exact_quotient(whole[d], part[d]);
    if (!count) return std::nullopt;
    counts.push_back(*count);
  }
  return counts;
}

// A distance on an axis of the outer layout, in other units; none if it is no whole number.
using Rescale = std::function<std::optional<Expr>(const Expr& distance, Axis axis)>;

std::optional<Layout> rescaled(Layout layout, const Rescale& rescale) {
  bool whole = true;
  auto change = [&](Expr& distance, Axis axis) {
    std::optional<Expr> scaled = rescale(distance, axis);
    whole = whole && scaled;
    if (scaled) distance = *scaled;
  };
  for (Iters* iters : {&layout.shard, &layout.replica}) {
    for (Iter& iter : *iters) {
      if (!is_int(iter.extent, 1)) change(iter.stride, iter.axis);
    }
  }
  for (auto& [axis, distance] : layout.offset) change(distance, axis);
  return whole ? std::optional(layout) : std::nullopt;
}

// A layout's iters, dealt to an outer and an inner factor.
struct Factors {
  Layout outer;
  Layout inner;
};

// Returns the first layout that `complete` makes of a way to deal out the iters of `whole`.
// The factors come with no offsets.
std::optional<Layout> search(const Layout& whole, const Shape& outer_shape,
                             const Shape& inner_shape,
                             const std::function<std::optional<Layout>(Factors)>& complete) {
  Shape interleaved;
  for (size_t d = 0; d < outer_shape.size(); ++d) {
    interleaved.insert(interleaved.end(), {outer_shape[d], inner_shape[d]});
  }
  std::optional<Grouped> grouped = try_group(whole, interleaved);
  if (!grouped) return std::nullopt;
  if (whole.replica.size() > kMaxSearchedReplicas) {
    throw CompileError(
        format("cannot factor a layout with more than {} replica iters", kMaxSearchedReplicas));
  }
  Grouped outer;
  Grouped inner{{.swizzle = whole.swizzle}};
  for (size_t d = 0; d < interleaved.size(); ++d) {
    (d % 2 == 0 ? outer : inner).add_dimension(grouped->dimension(d));
  }
  for (size_t choice = 0; choice < size_t{1} << whole.replica.size(); ++choice) {
    Factors factors{checked(outer.layout), checked(inner.layout)};
    for (size_t i = 0; i < whole.replica.size(); ++i) {
      (choice >> i & 1 ? factors.outer : factors.inner).replica.push_back(whole.replica[i]);
    }
    if (auto found = complete(std::move(factors))) return found;
  }
  return std::nullopt;
}

Position difference(Position a, const Position& b) {
  for (const auto& [axis, distance] : b) advance(a, axis, -distance);
  for (auto& entry : a) entry.second = arith::simplify(entry.second);
  std::erase_if(a, [](const auto& entry) { return is_int(entry.second, 0); });
  return a;
}

std::optional<Layout> if_equal(const Layout& rebuilt, const Layout& whole, const Layout& factor) {
  return equal(canonicalize(rebuilt), canonicalize(whole)) ? std::optional(factor) : std::nullopt;
}

// The left (0) or right (1) extents of an interleaved shape.
Shape every_other(const Shape& interleaved, size_t first, size_t rank) {
  if (interleaved.size() != 2 * rank) {
    throw CompileError(format("{} does not alternate the extents of two shapes of rank {}",
                              shape_text(interleaved), rank));
  }
  Shape shape;
  for (size_t d = first; d < interleaved.size(); d += 2) shape.push_back(interleaved[d]);
  return shape;
}

}  // namespace

Layout direct_sum(const Layout& right, const Layout& left, const Shape& left_shape,
                  const Shape& right_shape) {
  check_ranks(left_shape, right_shape);
  if (left.swizzle) throw CompileError("only the inner factor of a product may be swizzled");
  Grouped outer = regroup(left, left_shape);
  Grouped inner = regroup(right, right_shape);
  Grouped sum{{{}, right.replica, right.offset, right.swizzle}};
  for (size_t d = 0; d < left_shape.size(); ++d) {
    sum.add_dimension(outer.dimension(d));
    sum.add_dimension(inner.dimension(d));
  }
  sum.layout.replica.insert(sum.layout.replica.end(), left.replica.begin(), left.replica.end());
  for (const auto& [axis, distance] : left.offset) advance(sum.layout.offset, axis, distance);
  return checked(std::move(sum.layout));
}

Layout tile(const Layout& inner, const Layout& outer, const Shape& outer_shape,
            const Shape& inner_shape) {
  std::optional<Layout> spread = rescaled(outer, [&](const Expr& distance, Axis axis) {
    return size_product(distance, span(inner, axis));
  });
  return direct_sum(inner, *spread, outer_shape, inner_shape);
}

Layout tile_to(const Layout& inner, const Shape& shape, const Shape& inner_shape) {
  std::optional<Shape> counts = divide(shape, inner_shape);
  if (!counts) {
    throw CompileError(
        format("{} is not a whole number of {} tiles", shape_text(shape), shape_text(inner_shape)));
  }
  return tile(inner, row_major(*counts), *counts, inner_shape);
}

std::optional<Layout> outer_of(const Layout& tiled, const Shape& tiled_shape, const Layout& inner,
                               const Shape& inner_shape) {
  std::optional<Shape> outer_shape = divide(tiled_shape, inner_shape);
  if (!outer_shape || !try_group(inner, inner_shape)) return std::nullopt;
  return search(tiled, *outer_shape, inner_shape, [&](Factors factors) -> std::optional<Layout> {
    factors.outer.offset = difference(tiled.offset, inner.offset);
    std::optional<Layout> outer = rescaled(factors.outer, [&](const Expr& distance, Axis axis) {
      return exact_quotient(distance, span(inner, axis));
    });
    if (!outer || inner.swizzle != tiled.swizzle) return std::nullopt;
    return if_equal(tile(inner, *outer, *outer_shape, inner_shape), tiled, *outer);
  });
}

std::optional<Layout> inner_of(const Layout& tiled, const Shape& tiled_shape, const Layout& outer,
                               const Shape& outer_shape) {
  std::optional<Shape> inner_shape = divide(tiled_shape, outer_shape);
  if (!inner_shape || outer.swizzle || !try_group(outer, outer_shape)) return std::nullopt;
  return search(tiled, outer_shape, *inner_shape, [&](Factors factors) -> std::optional<Layout> {
    Layout& inner = factors.inner;
    // The span counts the inner offset x, so the total offset is outer * (span + x) + x.
    for (const auto& [axis, total] : tiled.offset) {
      Expr tiles = along(outer.offset, axis);
      auto own = exact_quotient(arith::simplify(total - tiles * span(inner, axis)), tiles + 1);
      if (!own) return std::nullopt;
      if (!is_int(*own, 0)) inner.offset[axis] = *own;
    }
    return if_equal(tile(inner, outer, outer_shape, *inner_shape), tiled, inner);
  });
}

std::optional<Layout> left_of(const Layout& sum, const Shape& interleaved, const Layout& right,
                              const Shape& right_shape) {
  Shape left_shape = every_other(interleaved, 0, right_shape.size());
  if (right.swizzle != sum.swizzle || !try_group(right, right_shape)) return std::nullopt;
  return search(sum, left_shape, right_shape, [&](Factors factors) {
    factors.outer.offset = difference(sum.offset, right.offset);
    return if_equal(direct_sum(right, factors.outer, left_shape, right_shape), sum, factors.outer);
  });
}

std::optional<Layout> right_of(const Layout& sum, const Shape& interleaved, const Layout& left,
                               const Shape& left_shape) {
  Shape right_shape = every_other(interleaved, 1, left_shape.size());
  if (left.swizzle || !try_group(left, left_shape)) return std::nullopt;
  return search(sum, left_shape, right_shape, [&](Factors factors) {
    factors.inner.offset = difference(sum.offset, left.offset);
    return if_equal(direct_sum(factors.inner, left, left_shape, right_shape), sum, factors.inner);
  });
}

}  // namespace ws::layout
