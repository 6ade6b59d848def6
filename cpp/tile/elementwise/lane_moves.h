// Moving a tile from one register layout to another by shuffles, where no element leaves its warp.
#pragma once

#include "tile/operands/spread.h"

namespace ws::tile {

// For each turn of the receiving loop nest, the slots of the source that some lane wants then. A
// shuffle sends one slot, so each of them takes one.
using LaneMoves = std::vector<std::vector<int64_t>>;

// The dimensions of `from` follow `dims` of `to`. Empty if an element would have to change warps,
// or if shared memory takes fewer instructions.
std::optional<LaneMoves> plan_shuffles(const Spread& from, const Following& dims, const Spread& to,
                                       const Site& site);
// Fills `received`, which has an element for each turn.
void emit_shuffles(const LaneMoves& moves, const Spread& from, const Following& dims,
                   const Spread& to, const ir::Buffer& received, Emitter& b);

}  // namespace ws::tile
