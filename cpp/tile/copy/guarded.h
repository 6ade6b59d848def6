// Copies in which not every element is known to move: masked, gathering, scattering and reducing
// ones, and those whose size is a run-time value or does not divide among the threads.
//
// Each thread takes short vectors of elements. It moves one in a single access if, at run time, it
// is whole and aligned, and otherwise element by element.
#pragma once

#include <map>

#include "tile/operands/fragment.h"
#include "tile/variant/variant.h"

namespace ws::tile::guarded {

struct GuardedCopy {
  struct Side {
    ir::Region region;
    Following dims;  // Those of the leader.
    // Of a side that is spread over threads, and where the region starts in it.
    std::optional<Fragment> fragment;
    Point start;
    // Of a side that src_rows= or dst_rows= indexes: the first dimension that it does, and how
    // many.
    std::optional<size_t> row_dim;
    size_t row_rank = 0;
    // The elements that one access may move, the most first. Those up to `aligned` are as aligned
    // as the buffer's data, which needs no test if it is trusted.
    std::vector<int64_t> widths;
    int64_t aligned = 1;
    bool is_trusted = false;
    // Along each dimension that starts at an int64, the int32 offsets that lie inside the buffer.
    std::map<size_t, std::pair<Expr, Expr>> windows;

    const std::string& name() const { return region.buffer->name; }
    Space space() const { return region.buffer->space(); }
    bool is_indexed(size_t dim) const { return row_dim && dim - *row_dim < row_rank; }
  };

  Side dst;
  Side src;
  bool is_async = false;

  Expr mask;                   // Null unless it is a function.
  bool masks_vectors = false;  // The function is the same for all the elements of a vector.
  bool masks_bounds = false;
  Expr other;
  Expr rows;                         // Of T.tile_index(0), the number of the tile's row.
  std::optional<size_t> leader_row;  // The dimension that counts those, unless there is one row.
  std::string reduce;
  std::string hints;  // For its loads of whole vectors.

  // The loops visit the first element of each vector, in the coordinates of the leader.
  bool src_leads = false;
  LoopNest nest;
  size_t along = 0;
  int64_t vector = 1;
  Point origin;                // What the calling thread adds to each point.
  std::vector<size_t> ragged;  // Dimensions along which the loops pass the region's edge.
  Expr takes_part;
  bool splits_vectors = true;  // The edge of a region or of a buffer may lie inside one.

  // Everything is read, and the group meets at `barrier` if there is one, before any write.
  bool deferred = false;
  Expr barrier;
  // What runs instead if the regions turn out to overlap.
  std::function<void(Emitter&)> in_order;
  std::vector<analysis::Apart> apart;

  const Side& leader() const { return src_leads ? src : dst; }
  DType dtype() const { return dst.region.buffer->dtype; }
  int bits() const { return dtype().storage_bits(); }
  // Of the unsigned integers that hold a vector.
  int word_bits() const { return int(std::min<int64_t>(vector * bits(), std::max(bits(), 32))); }
  bool is_plain() const { return !mask && !masks_bounds && !rows && reduce.empty(); }
};

OrReason<GuardedCopy> plan_guarded(const Call& call, const Site& site);
// Sets the loops, the vector and each side's widths.
std::optional<Refusal> plan_vectors(GuardedCopy& plan, const Site& site);
void emit_guarded(const GuardedCopy& plan, const Site& site, Emitter& b);

}  // namespace ws::tile::guarded
