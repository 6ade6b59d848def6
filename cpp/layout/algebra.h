// Layouts from layouts. Each operation keeps the swizzle, and acts on the layout beneath it.
#pragma once

#include "arith/facts.h"
#include "layout/layout.h"

namespace ws::layout {

// Normal forms (normal.cpp).

// The same mapping with no unit iters or zero offsets, neighbours merged and replicas sorted.
Layout canonicalize(const Layout& layout);
// The same threads, with every axis within the CTA rewritten to the one that covers their chain.
Layout fuse_thread_axes(const Layout& layout);
// The same, but to `target`, which counts threads or warps. The axes need not form a chain.
Layout fuse_thread_axes(Layout layout, Axis target);
// `iters` without its unit iters, and with contiguous neighbours merged.
Iters merged(const Iters& iters);
// Whether, swizzle aside, this is a dense run of memory from position 0.
bool is_dense_run(const Layout& layout);
// What one thread stores: the layout without its thread axes.
Layout storage(Layout layout);

// Dimensions (group.cpp).

// A layout whose shard iters `seps[d]` to `seps[d + 1]` multiply to extent d of a shape.
struct Grouped {
  Layout layout;
  std::vector<size_t> seps{0};

  Iters dimension(size_t d) const;
  void add_dimension(const Iters& iters);
};

// Throws unless `shape` has as many elements as the layout.
void check_serves(const Layout& layout, const Shape& shape);
// Splits iters, and never reorders them.
Grouped group(const Layout& layout, const Shape& shape);
// The same, but it merges iters first if that helps, and has no result if nothing does.
std::optional<Grouped> try_group(const Layout& layout, const Shape& shape);
// As `try_group`, but it throws.
Grouped regroup(const Layout& layout, const Shape& shape);
// One refinement of `layout`, grouped by each of the shapes.
std::vector<Grouped> group_many(Layout layout, const std::vector<Shape>& shapes);

// New dimension k is old dimension `order[k]`.
Grouped permute(const Grouped& grouped, const std::vector<int64_t>& order);
void check_permutation(const std::vector<int64_t>& order, size_t rank);

// result(x) == layout(begin + x), for x below `extents`; none if no layout says that.
std::optional<Grouped> slice(const Layout& layout, const Shape& shape,
                             const std::vector<Expr>& begin, const Shape& extents,
                             const arith::Facts& facts);

// The layout of a reduction over `dimensions`: threads that shared a reduced dimension each hold
// the result, and each thread's results are dense.
Layout reduce(const Layout& layout, const Shape& shape, const std::vector<int64_t>& dimensions);

// Elements (normal.cpp).

// One element becomes `count` adjacent ones, and the inverse.
Layout unpack(Layout layout, int64_t count);
Layout pack(Layout layout, int64_t count);
// Inserts a stride-0 iter before iter `position`; -1 appends it.
Layout broadcast(Layout layout, const Expr& count, int64_t position, Axis axis);

// Products (tiling.cpp). Shapes have one rank, and the result's is their elementwise product.

// At o * inner_shape + i, the position on axis a is outer(o)[a] * span(inner, a) + inner(i)[a].
Layout tile(const Layout& inner, const Layout& outer, const Shape& outer_shape,
            const Shape& inner_shape);
// Tiles with a dense row-major outer layout.
Layout tile_to(const Layout& inner, const Shape& shape, const Shape& inner_shape);
// As `tile`, without the span: left(o) + right(i).
Layout direct_sum(const Layout& right, const Layout& left, const Shape& left_shape,
                  const Shape& right_shape);

// Given a product and one factor, the other factor, if there is one.
std::optional<Layout> outer_of(const Layout& tiled, const Shape& tiled_shape, const Layout& inner,
                               const Shape& inner_shape);
std::optional<Layout> inner_of(const Layout& tiled, const Shape& tiled_shape, const Layout& outer,
                               const Shape& outer_shape);
// `interleaved` alternates the left and the right extents.
std::optional<Layout> left_of(const Layout& sum, const Shape& interleaved, const Layout& right,
                              const Shape& right_shape);
std::optional<Layout> right_of(const Layout& sum, const Shape& interleaved, const Layout& left,
                               const Shape& left_shape);

}  // namespace ws::layout
