// What the bulk copies share: one thread starts them, and a unit moves bytes as they lie.
#pragma once

#include "tile/copy/copy.h"

namespace ws::tile {

std::optional<Refusal> check_single_issuer(const Site& site);
// The mbar= option: a pointer, or a uint32 shared address.
Expr barrier_of(const Call& call);
// Where the element `distance` from the tile's start would be if there were no swizzle.
Expr unswizzled_pointer(Tile tile, const Expr& distance);

// Leaves `copy` the iters that step from run to run, and gives the number of elements in a run.
// Those are adjacent on both sides.
int64_t take_run(Copy& copy);
std::optional<Refusal> check_bulk_alignment(const Copy& copy, int64_t run, const Site& site);

}  // namespace ws::tile
