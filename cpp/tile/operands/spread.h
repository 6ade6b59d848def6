// How a group shares out the elements of a region, wherever the region is.
#pragma once

#include "tile/operands/fragment.h"

namespace ws::tile {

// All threads run one loop nest, whose points have 0 for the thread digits. A tile in registers is
// spread as its layout says. Memory is dealt out with consecutive threads along its last dimension.
// Of a buffer that is each thread's own, every thread is a replica. Where a slice gives the threads
// unequal shares, the loops cover its whole buffer, and the rest of that counts as padding.
struct Spread {
  ir::Region region;
  std::optional<Fragment> fragment;
  layout::Shape extents;
  std::vector<bool> padded;  // For each dimension, whether the digits count more than its extent.
  Point start;               // Where the region starts among what they count.
  std::vector<Digit> threads;
  std::vector<Digit> replicas;
  LoopNest nest;
  Expr thread;

  bool in_memory() const { return region.buffer->space() != Space::local; }
  // The coordinate that this thread has at `point`, and the Load of the element there.
  Point coordinate(Point point) const;
  Expr element(const Point& point) const;
  // Whether that is an element and not padding, going by all dimensions but the `ignored`.
  Expr is_real(const Point& point, const std::vector<bool>& ignored = {}) const;
  Expr is_first_copy() const;
  // Whether this thread stores the element: memory is written once, and registers in every copy.
  Expr writes(const Point& point) const;
};

OrReason<Spread> spread_of(const ir::Region& region, const Site& site);
// The same, but a group cannot read as one tile what each of its threads has for itself.
OrReason<Spread> source_spread_of(const ir::Region& region, const Site& site);
// Spreads `memory` as `tile` is, whose dimensions follow `dims` of it. Empty if `tile` broadcasts.
std::optional<Spread> spread_like(const Spread& tile, const Following& dims,
                                  const ir::Region& memory, const Site& site);

// Whether two dimensions are dealt out to the threads alike. One that is absent is not dealt out.
bool dealt_alike(const std::vector<Digit>& a, std::optional<size_t> a_dim,
                 const std::vector<Digit>& b, std::optional<size_t> b_dim);
// The number that `digits` of a thread's index make, and how many such numbers there are.
Expr number_among(const std::vector<Digit>& digits, const Expr& thread);
int64_t count_of(const std::vector<Digit>& digits);
// The place of a coordinate in row-major order, going by all dimensions but the `ignored`.
Expr row_major_index(const Point& coordinate, const layout::Shape& extents,
                     const std::vector<bool>& ignored = {});
// The number of points that `nest` visits before `point`.
Expr turn_at(const LoopNest& nest, const Point& point);

// The two parts of a thread digit: the bits that a shuffle can cross, and what is above them.
struct LaneSplit {
  Digit lanes;
  Digit above;
};
LaneSplit split_at_warp(const Digit& digit, const Site& site);

}  // namespace ws::tile
