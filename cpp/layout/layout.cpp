#include "layout/layout.h"

#include <algorithm>

#include "arith/sizes.h"
#include "expr/ops.h"
#include "layout/algebra.h"
#include "support/error.h"

namespace ws::layout {
namespace {

// Constants stay exact. Anything else is left for the simplifier, which will know more later.
Expr times(const Expr& a, const Expr& b) {
  return is_constant(a) && is_constant(b) ? arith::size_product(a, b) : a * b;
}

Expr plus(const Expr& a, const Expr& b) {
  return is_constant(a) && is_constant(b) ? arith::size_sum(a, b) : a + b;
}

std::vector<Expr> digits_of(Expr index, const Iters& iters) {
  std::vector<Expr> digits(iters.size());
  for (size_t i = iters.size(); i-- > 1;) {
    if (is_int(iters[i].extent, 0)) throw CompileError("an empty layout has no elements to place");
    digits[i] = floormod(index, iters[i].extent);
    index = floordiv(index, iters[i].extent);
  }
  if (!iters.empty()) digits[0] = index;
  return digits;
}

Position swizzled(const Layout& layout, Position position) {
  if (layout.swizzle) position[Axis::m] = (*layout.swizzle)(along(position, Axis::m));
  return position;
}

Expr checked_number(const Expr& e) {
  if (!e.dtype().is_integer() || e.dtype().is_vector() || e.dtype().bits > 64) {
    throw CompileError(format("a layout is made of integers, but {} is {}", e, e->type));
  }
  if (e->effect > Effect::reads) {
    throw CompileError(format("{} would run each time the layout is used", e))
        .help("give it a name first, with `x: T.let = ...`");
  }
  return as_int(e) ? make_int(*as_int(e)) : e;
}

bool same_iters(const Iters& a, const Iters& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Iter& x, const Iter& y) {
    return arith::same_size(x.extent, y.extent) && arith::same_size(x.stride, y.stride);
  });
}

std::string tuple_text(const std::string& items, size_t count) {
  return format("({}{})", items, count == 1 ? "," : "");
}

}  // namespace

Layout checked(Layout layout) {
  size_t count = layout.shard.size() + layout.replica.size();
  if (count > kMaxIters) {
    throw CompileError(format("a layout has at most {} iters, not {}", kMaxIters, count));
  }
  layout = map_exprs(std::move(layout), checked_number);
  for (const Iters* iters : {&layout.shard, &layout.replica}) {
    for (const Iter& iter : *iters) {
      if (as_int(iter.extent).value_or(0) >= 0) continue;
      throw CompileError(format("a layout cannot have the negative extent {}", iter.extent));
    }
  }
  if (layout.shard.empty()) layout.shard = {make_iter(1, 1)};
  if (layout.swizzle) {
    layout.swizzle->check();
    if (axes_of(layout) != std::vector{Axis::m}) {
      throw CompileError(format("only a layout on the axis m can be swizzled, not one on {}",
                                join(axes_of(layout), ", ")));
    }
  }
  return layout;
}

Layout row_major(const Shape& shape) {
  Iters iters(shape.size());
  Expr stride = make_int(1);
  for (size_t d = shape.size(); d-- > 0;) {
    iters[d] = {checked_number(shape[d]), stride};
    if (d > 0) stride = arith::size_product(shape[d], stride);
  }
  return checked({iters});
}

Iter make_iter(int64_t extent, int64_t stride, Axis axis) {
  return {make_int(extent), make_int(stride), axis};
}

Shape make_shape(const std::vector<int64_t>& extents) {
  Shape shape;
  for (int64_t extent : extents) shape.push_back(make_int(extent));
  return shape;
}

Expr product(const Shape& shape) {
  Expr total = make_int(1);
  for (const Expr& extent : shape) total = arith::size_product(total, checked_number(extent));
  return total;
}

void advance(Position& position, Axis axis, const Expr& distance) {
  position[axis] = plus(along(position, axis), distance);
}

void advance(Position& position, const Iters& iters, const Expr& index) {
  std::vector<Expr> digits = digits_of(index, iters);
  for (size_t i = 0; i < iters.size(); ++i) {
    advance(position, iters[i].axis, times(digits[i], iters[i].stride));
  }
}

Expr along(const Position& position, Axis axis) {
  auto found = position.find(axis);
  return found == position.end() ? make_int(0) : found->second;
}

Position apply(const Layout& layout, const Expr& index) {
  Position position = layout.offset;
  advance(position, layout.shard, checked_number(index));
  return swizzled(layout, std::move(position));
}

Position apply(const Layout& layout, const std::vector<Expr>& coordinate, const Shape& shape) {
  if (coordinate.size() != shape.size()) {
    throw CompileError(format("the coordinate {} does not have the rank of the shape {}",
                              shape_text(coordinate), shape_text(shape)));
  }
  // Each dimension by itself, where possible, spares the kernel a division for every digit.
  if (std::optional<Grouped> grouped = try_group(layout, shape)) {
    Position position = layout.offset;
    for (const Iter& iter : layout.shard) position.emplace(iter.axis, make_int(0));
    for (size_t d = 0; d < shape.size(); ++d) {
      advance(position, grouped->dimension(d), coordinate[d]);
    }
    return swizzled(layout, std::move(position));
  }
  check_serves(layout, shape);
  Expr index = make_int(0);
  for (size_t d = 0; d < shape.size(); ++d) index = plus(times(index, shape[d]), coordinate[d]);
  return apply(layout, index);
}

Position apply_digits(const Layout& layout, const std::vector<Expr>& digits) {
  if (digits.size() != layout.shard.size()) {
    throw CompileError(
        format("{} takes {} digits, not {}", layout, layout.shard.size(), digits.size()))
        .help("pass one flat index, or a coordinate with shape=");
  }
  Position position = layout.offset;
  for (size_t i = 0; i < digits.size(); ++i) advance(position, {layout.shard[i]}, digits[i]);
  return swizzled(layout, std::move(position));
}

Expr size(const Layout& layout, std::optional<Axis> axis) {
  Shape extents;
  for (const Iter& iter : layout.shard) {
    if (!axis || iter.axis == axis) extents.push_back(iter.extent);
  }
  return product(extents);
}

Expr span(const Layout& layout, std::optional<Axis> axis) {
  auto counts = [&](Axis other) { return axis ? other == axis : is_memory(other); };
  Expr total = make_int(1);
  for (const Iters* iters : {&layout.shard, &layout.replica}) {
    for (const Iter& iter : *iters) {
      if (counts(iter.axis)) total = plus(total, times(iter.extent - 1, iter.stride));
    }
  }
  for (const auto& [other, distance] : layout.offset) {
    if (counts(other)) total = plus(total, distance);
  }
  return arith::simplify(total);
}

std::vector<Axis> axes_of(const Layout& layout) {
  Position named = layout.offset;
  for (const Iters* iters : {&layout.shard, &layout.replica}) {
    for (const Iter& iter : *iters) named[iter.axis];
  }
  std::vector<Axis> axes;
  for (const auto& entry : named) axes.push_back(entry.first);
  return axes;
}

bool has_thread_axes(const Layout& layout) {
  std::vector<Axis> axes = axes_of(layout);
  return std::any_of(axes.begin(), axes.end(), is_thread);
}

std::optional<ScopePair> scope(const Layout& layout) { return chain_of(axes_of(layout)); }

bool same_head(const Layout& a, const Layout& b) {
  auto same = [](const auto& x, const auto& y, auto axis) {
    return std::equal(x.begin(), x.end(), y.begin(), y.end(),
                      [&](const auto& p, const auto& q) { return p.*axis == q.*axis; });
  };
  return a.swizzle == b.swizzle && same(a.shard, b.shard, &Iter::axis) &&
         same(a.replica, b.replica, &Iter::axis) &&
         same(a.offset, b.offset, &Position::value_type::first);
}

bool equal(const Layout& a, const Layout& b) {
  return same_head(a, b) && same_iters(a.shard, b.shard) && same_iters(a.replica, b.replica) &&
         std::all_of(a.offset.begin(), a.offset.end(), [&](const auto& entry) {
           return arith::same_size(entry.second, b.offset.at(entry.first));
         });
}

Layout map_exprs(Layout layout, const std::function<Expr(const Expr&)>& change) {
  for (Iters* iters : {&layout.shard, &layout.replica}) {
    for (Iter& iter : *iters) iter = {change(iter.extent), change(iter.stride), iter.axis};
  }
  for (auto& entry : layout.offset) entry.second = change(entry.second);
  return layout;
}

std::string spell(const Layout& layout, std::string_view prefix,
                  const std::function<std::string(const Expr&)>& spell_number) {
  auto step = [&](const Expr& distance, Axis axis) {
    std::string number = spell_number(distance);
    if (is_binary(distance.op())) number = "(" + number + ")";
    if (axis == Axis::m) return number;
    return format("{} @ {}{}", number, prefix.empty() ? "" : format("{}Axis.", prefix), axis);
  };
  auto iters_text = [&](char letter, const Iters& iters) {
    auto list = [&](auto text) { return tuple_text(join(iters, ", ", text), iters.size()); };
    return format("{}{}[{} : {}]", prefix, letter,
                  list([&](const Iter& iter) { return spell_number(iter.extent); }),
                  list([&](const Iter& iter) { return step(iter.stride, iter.axis); }));
  };
  std::string text = iters_text('S', layout.shard);
  if (!layout.replica.empty()) text += " + " + iters_text('R', layout.replica);
  for (const auto& [axis, distance] : layout.offset) text += " + " + step(distance, axis);
  text = format("{}TileLayout({})", prefix, text);
  if (!layout.swizzle) return text;
  const Swizzle& swizzle = *layout.swizzle;
  return format("{}ComposeLayout({}, {}, {}, {}{})", prefix, swizzle.per_element,
                swizzle.swizzle_len, swizzle.atom_len, text,
                swizzle.inner ? "" : ", swizzle_inner=False");
}

std::string to_text(const Layout& layout) {
  return spell(layout, "",
               [](const Expr& e) { return as_int(e) ? ws::to_text(*as_int(e)) : ws::to_text(e); });
}

std::string shape_text(const Shape& shape) { return tuple_text(join(shape, ", "), shape.size()); }

}  // namespace ws::layout
