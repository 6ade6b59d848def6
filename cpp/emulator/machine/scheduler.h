#pragma once

namespace ws::emulator {

struct Machine;

// Runs the clusters of `machine.unstarted`. What goes wrong is left in `machine.findings`.
//
// Time passes in rounds, in each of which every resident warp has a turn of seeded length. Only
// one cluster is resident, unless it keeps polling global memory: then more join it, up to as
// many as the device holds.
void run_grid(Machine& machine);

}  // namespace ws::emulator
