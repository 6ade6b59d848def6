// Operations on the dimensions of a shape: grouping, permuting, slicing and reducing.
#include <algorithm>
#include <numeric>

#include "arith/sizes.h"
#include "expr/ops.h"
#include "layout/algebra.h"
#include "support/error.h"

namespace ws::layout {
namespace {

using arith::exact_quotient;
using arith::same_size;
using arith::size_product;

Grouped without_iters(const Layout& layout) {
  return {{{}, layout.replica, layout.offset, layout.swizzle}};
}

std::optional<Grouped> split_iters(const Layout& layout, Iters iters, const Shape& shape) {
  Grouped grouped = without_iters(layout);
  size_t next = 0;
  for (Expr wanted : shape) {
    Iters taken;
    bool unit = is_int(wanted, 1);
    if (unit && next < iters.size() && is_int(iters[next].extent, 1)) taken = {iters[next++]};
    while (!is_int(wanted, 1)) {
      if (next == iters.size()) return std::nullopt;
      Iter& iter = iters[next];
      if (auto rest =
              same_size(wanted, iter.extent) ? make_int(1) : exact_quotient(wanted, iter.extent)) {
        taken.push_back(iters[next++]);
        wanted = *rest;
      } else if (auto inner = exact_quotient(iter.extent, wanted)) {
        taken.push_back({wanted, size_product(iter.stride, *inner), iter.axis});
        iter.extent = *inner;
        wanted = make_int(1);
      } else {
        return std::nullopt;
      }
    }
    grouped.add_dimension(taken);
  }
  for (; next < iters.size(); ++next) {
    if (!is_int(iters[next].extent, 1)) return std::nullopt;
  }
  if (grouped.layout.shard.empty()) grouped.layout.shard = {make_iter(1, 1)};
  return grouped;
}

Grouped grouped_or_throw(std::optional<Grouped> grouped, const Layout& layout, const Shape& shape) {
  if (grouped) return std::move(*grouped);
  check_serves(layout, shape);
  throw CompileError(
      format("the iters of {} do not split into the dimensions {}", layout, shape_text(shape)));
}

// Cuts a range out of one dimension, moving its start into `offset`.
class DimensionSlicer {
 public:
  DimensionSlicer(const arith::Facts& facts, Position& offset) : facts_(facts), offset_(offset) {}

  std::optional<Iters> slice(Iters iters, const Expr& begin, const Expr& extent) {
    if (iters.empty()) return is_int(extent, 1) ? std::optional(iters) : std::nullopt;
    Iter last = iters.back();
    iters.pop_back();
    if (iters.empty()) {
      advance(offset_, {last}, begin);
      return Iters{{extent, last.stride, last.axis}};
    }
    auto [carry, digit] = divide(begin, last.extent);
    std::optional<Iters> result;
    if (auto runs = exact_quotient(extent, last.extent); runs && is_int(digit, 0)) {
      result = slice(iters, carry, *runs);
      if (result) result->push_back(last);
      return result;
    }
    if (is_int(extent, 1) || fits_in(last.extent, digit, extent)) {
      result = Iters{{extent, last.stride, last.axis}};
    } else {
      result = two_runs(iters, last, carry, digit, extent);
    }
    advance(offset_, iters, carry);
    advance(offset_, {last}, digit);
    return result;
  }

 private:
  // An index is in bounds, so a factor that is written in it divides it.
  std::pair<Expr, Expr> divide(const Expr& index, const Expr& radix) const {
    if (auto quotient = exact_quotient(index, radix)) return {*quotient, make_int(0)};
    Expr digit = facts_.simplify(floormod(index, radix));
    auto quotient = is_constant(digit) ? exact_quotient(index - digit, radix) : std::nullopt;
    return {quotient.value_or(floordiv(index, radix)), digit};
  }

  bool fits_in(const Expr& radix, const Expr& digit, const Expr& extent) const {
    auto room = as_int(radix - extent);
    return room && facts_.within(digit, 0, *room);
  }

  // The second half of the range starts a new run of `last`, a fixed distance from the first.
  std::optional<Iters> two_runs(const Iters& outer, const Iter& last, const Expr& carry,
                                const Expr& digit, const Expr& extent) const {
    std::optional<Expr> half = exact_quotient(extent, make_int(2));
    if (!half || !same_size(digit + *half, last.extent)) return std::nullopt;
    Position first;
    Position second;
    advance(first, outer, carry);
    advance(first, {last}, digit);
    advance(second, outer, carry + 1);
    std::optional<Iter> jump;
    for (const auto& [axis, start] : first) {
      Expr distance = facts_.simplify(along(second, axis) - start);
      if (is_int(distance, 0)) continue;
      if (jump) return std::nullopt;
      jump = Iter{make_int(2), distance, axis};
    }
    return Iters{jump.value_or(make_iter(2, 0, last.axis)), {*half, last.stride, last.axis}};
  }

  const arith::Facts& facts_;
  Position& offset_;
};

}  // namespace

Iters Grouped::dimension(size_t d) const {
  return {layout.shard.begin() + ptrdiff_t(seps[d]), layout.shard.begin() + ptrdiff_t(seps[d + 1])};
}

void Grouped::add_dimension(const Iters& iters) {
  layout.shard.insert(layout.shard.end(), iters.begin(), iters.end());
  seps.push_back(layout.shard.size());
}

void check_serves(const Layout& layout, const Shape& shape) {
  if (same_size(size(layout), product(shape))) return;
  throw CompileError(format("the shape {} has {} elements, but its layout has {}",
                            shape_text(shape), product(shape), size(layout)))
      .note(format("the layout is {}", layout));
}

Grouped group(const Layout& layout, const Shape& shape) {
  return grouped_or_throw(split_iters(layout, layout.shard, shape), layout, shape);
}

std::optional<Grouped> try_group(const Layout& layout, const Shape& shape) {
  if (auto grouped = split_iters(layout, layout.shard, shape)) return grouped;
  return split_iters(layout, merged(layout.shard), shape);
}

Grouped regroup(const Layout& layout, const Shape& shape) {
  return grouped_or_throw(try_group(layout, shape), layout, shape);
}

std::vector<Grouped> group_many(Layout layout, const std::vector<Shape>& shapes) {
  // How many unit iters a grouping keeps depends on its shape, and all must keep the same.
  std::erase_if(layout.shard, [](const Iter& iter) { return is_int(iter.extent, 1); });
  for (const Shape& shape : shapes) layout = group(layout, shape).layout;
  std::vector<Grouped> groupings;
  for (const Shape& shape : shapes) groupings.push_back(group(layout, shape));
  return groupings;
}

void check_permutation(const std::vector<int64_t>& order, size_t rank) {
  std::vector<int64_t> identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  if (std::is_permutation(order.begin(), order.end(), identity.begin(), identity.end())) return;
  throw CompileError(format("({}) is not an order of the {} dimensions ({})", join(order, ", "),
                            rank, join(identity, ", ")));
}

Grouped permute(const Grouped& grouped, const std::vector<int64_t>& order) {
  check_permutation(order, grouped.seps.size() - 1);
  Grouped result = without_iters(grouped.layout);
  for (int64_t d : order) result.add_dimension(grouped.dimension(d));
  result.layout = checked(std::move(result.layout));
  return result;
}

std::optional<Grouped> slice(const Layout& layout, const Shape& shape,
                             const std::vector<Expr>& begin, const Shape& extents,
                             const arith::Facts& facts) {
  if (begin.size() != shape.size()) {
    throw CompileError(
        format("{} ranges cannot slice the shape {}", begin.size(), shape_text(shape)));
  }
  std::optional<Grouped> grouped = try_group(layout, shape);
  if (!grouped) return std::nullopt;
  Grouped result = without_iters(layout);
  DimensionSlicer slicer(facts, result.layout.offset);
  for (size_t d = 0; d < shape.size(); ++d) {
    Iters iters = grouped->dimension(d);
    std::optional<Iters> part = slicer.slice(iters.size() == 1 ? iters : merged(iters),
                                             facts.simplify(begin[d]), facts.simplify(extents[d]));
    if (!part) return std::nullopt;
    result.add_dimension(*part);
  }
  for (auto& entry : result.layout.offset) entry.second = facts.simplify(entry.second);
  std::erase_if(result.layout.offset, [](const auto& entry) { return is_int(entry.second, 0); });
  result.layout = checked(std::move(result.layout));
  return result;
}

Layout reduce(const Layout& layout, const Shape& shape, const std::vector<int64_t>& dimensions) {
  auto rank = int64_t(shape.size());
  std::vector<bool> reduced(rank);
  for (int64_t d : dimensions) {
    if (d < -rank || d >= rank) {
      throw CompileError(format("the shape {} has no dimension {}", shape_text(shape), d));
    }
    reduced[(d + rank) % rank] = true;
  }
  Grouped grouped = regroup(layout, shape);
  Layout result{{}, layout.replica, layout.offset};
  result.offset.erase(Axis::m);
  std::erase_if(result.replica, [](const Iter& iter) { return iter.axis == Axis::m; });
  for (int64_t d = 0; d < rank; ++d) {
    for (const Iter& iter : grouped.dimension(d)) {
      if (!reduced[d]) result.shard.push_back(iter);
      if (reduced[d] && is_thread(iter.axis)) result.replica.push_back(iter);
    }
  }
  Expr stride = make_int(1);
  for (auto iter = result.shard.rbegin(); iter != result.shard.rend(); ++iter) {
    if (iter->axis != Axis::m) continue;
    iter->stride = stride;
    stride = size_product(stride, iter->extent);
  }
  return checked(std::move(result));
}

}  // namespace ws::layout
