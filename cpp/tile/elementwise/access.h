// How a thread reaches an operand at the points of the loop nest that a call runs.
#pragma once

#include "analysis/overlap.h"
#include "tile/elementwise/lane_moves.h"
#include "tile/elementwise/operation.h"
#include "tile/operands/spread.h"

namespace ws::tile {

struct Access {
  Source source;
  // Of a tile that is spread over threads: if each holds what it needs, and if others do.
  std::optional<Fragment> fragment;
  std::optional<Spread> elsewhere;
  std::optional<LaneMoves> shuffles;  // If those are all lanes of its own warp.
  ir::Buffer fetched;                 // What `fetch` got from them.
  bool as_vector = false;             // A batch is one load or store.

  bool needs_scratch() const { return elsewhere && !shuffles; }
  // `leader` says which thread works on what. Without one, a point is a coordinate.
  Expr element(const std::optional<Spread>& leader, const Point& point) const;
  // Brings each thread its elements of a tile that is `elsewhere`. `barrier` is a scratch's.
  void fetch(const Spread& leader, const Expr& barrier, const Site& site, Emitter& b);
};

// The access to the region that a call writes.
Access access_to(const ir::Region& dst);
// The spread of `dst` in registers; for one in memory, that of a source in registers if any fits.
OrReason<Spread> leader_of(const ir::Region& dst, const std::vector<Access>& sources,
                           const Site& site);
// Fills in where a source is, seen from `leader`.
std::optional<Refusal> locate_source(Access& access, const Spread& leader, const Site& site);

// Whether writing an element of `dst` may change what the source gives for another.
bool may_be_overwritten(const Source& source, const ir::Region& dst, const Site& site);
// If that takes two tensors which overlap, the pairs that the launch can check instead.
std::optional<std::vector<analysis::Apart>> tensors_apart(const Source& source,
                                                          const ir::Region& dst, const Site& site);

}  // namespace ws::tile
