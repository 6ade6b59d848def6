// What a call of sum, max, min or reduce_into means, wherever its operands are.
#pragma once

#include "expr/ops.h"
#include "tile/operands/loop_nest.h"
#include "tile/variant/variant.h"

namespace ws::tile {

struct Reduction {
  Op op;  // Add, Max or Min.
  ir::Region dst;
  ir::Region src;
  std::vector<bool> reduced;  // For each dimension of `src`.
  Expr accumulate;            // Whether to fold in the old `dst`; it may be a run-time value.
  bool finds_index = false;   // It is argmax or argmin.

  // Narrow floats are combined in float32, and rounded once.
  DType working() const;
  // The value that changes no other, infinities included, so that the compiler drops it.
  Expr identity() const;
  // Combines the elements that `nest` visits from `origin` into a new scalar.
  Expr fold(Emitter& b, const LoopNest& nest, const Point& origin,
            const std::function<Expr(const Point&)>& element) const;
  // What to store in `target`, an element of `dst`, given the total of `count` elements.
  Expr result(const Expr& target, const Expr& total, const Expr& count) const;
};

// Combines the scalar `total` with that of the lanes whose numbers differ only in the bits of
// `distances`. `members` is the mask of the lanes that take part.
void combine_lanes(Emitter& b, Op op, const Expr& total, int64_t distances,
                   const Expr& members = make_int(-1, dtypes::u32));

// Declines unless both regions are in `space`, if that is given.
OrReason<Reduction> reduction_of(const Call& call, std::optional<Space> space, const Site& site);

// The kept dimension of `src` that each of `dst` follows. With `allow_partial`, a long one may
// also stand in the place of a reduced one, and follows none.
OrReason<Following> kept_dimensions(const Reduction& reduction, bool allow_partial,
                                    const Site& site);

// Finds the element of `dst` for a point of `src`, where neither is spread over threads. A `dst` of
// one dimension may hold several kept ones, in row-major order.
using Locator = std::function<Expr(const Point&)>;
OrReason<Locator> locator_of(const Reduction& reduction, const Site& site);

// Whether results have to wait until all of `src` is read. Declines if there are too many.
OrReason<bool> must_defer(const Reduction& reduction, const LoopNest& kept, const Site& site);

}  // namespace ws::tile
