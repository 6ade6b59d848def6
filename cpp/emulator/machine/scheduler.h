#pragma once

namespace ws::emulator {

struct Machine;

/// Runs the whole grid. Throws `EmulationError` at the first fault.
///
/// Time passes in rounds, in each of which every resident warp has a turn of seeded length. Only
/// one cluster is resident, unless it keeps polling global memory: then more join it, up to as
/// many as a GPU would hold.
void run_grid(Machine& machine);

}  // namespace ws::emulator
