// Tiles that are spread over the registers of a group, seen from one of its threads.
#pragma once

#include "tile/operands/loop_nest.h"
#include "tile/operands/tile.h"

namespace ws::tile {

// One digit of a coordinate: `coordinate[dim] / weight % extent`. Each step of it moves `stride`
// threads, or slots of a thread's storage.
struct Digit {
  size_t dim = 0;
  int64_t weight = 1;
  int64_t extent = 1;
  int64_t stride = 0;
};

using Indices = std::vector<int64_t>;

// The thread, or the slot, that `digits` give a coordinate.
int64_t distance_of(const std::vector<Digit>& digits, const Indices& place);
Expr distance_of(const std::vector<Digit>& digits, const Point& place);

// All threads use the same slots, so code names an element by a point whose thread digits are 0,
// and each thread gets its own counterpart.
struct Fragment {
  Tile tile;
  std::vector<Digit> threads;
  std::vector<Digit> slots;     // By falling stride.
  std::vector<Digit> replicas;  // Only their extents and strides mean anything.

  // How far from the start of the tile a thread keeps `point`, and the Load of it.
  Expr distance(const Point& point) const;
  Expr element(const Point& point) const { return tile.element(distance(point)); }
  // What each index of a dimension adds to the number of the thread that holds it.
  std::vector<int64_t> owners(size_t dim) const;
  // The threads that hold any of it.
  analysis::Threads holders() const;
  // Visits the elements of one thread in the order of its storage.
  LoopNest loop_nest() const;
};

// Declines a region that is not local, has no thread axes, or is sliced across them.
OrReason<Fragment> fragment_of(const ir::Region& region, const Site& site);
// The same, and each thread of the group must have exactly one share.
OrReason<Fragment> covering_fragment_of(const ir::Region& region, const Site& site);
// Declines a slice that leaves out threads which hold other parts of its storage. Code that every
// thread runs on its own slots would overwrite those.
std::optional<Refusal> check_no_bystanders(const Fragment& dst, const Site& site);

// The most elements, a power of two, that are adjacent and aligned in memory as the index of `dim`
// goes up in steps of `weight`.
int64_t run_along(const Tile& tile, size_t dim, int64_t weight, const Site& site);

}  // namespace ws::tile
