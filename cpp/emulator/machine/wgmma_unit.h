// How `wgmma` is ordered with the warp that issues it. `issue_wgmma` is in async_access.h.
#pragma once

#include <cstdint>

#include "emulator/machine/state.h"

namespace ws::emulator {

void fence_wgmma(WarpState& state);
void commit_wgmma(WarpState& state);
void wait_for_wgmma(WarpState& state, std::uint64_t pending_groups);

inline bool watches_registers(const WgmmaState& wgmma) {
  return wgmma.registers.any() || wgmma.waited_since_fence;
}

/// Checks an instruction that is about to run against the registers that `wgmma` has. Returns
/// false if it must not run now, because it only renames a result that is yet to come.
bool admit_beside_wgmma(WarpState& state, const Instruction& instruction, LaneMask lanes);

}  // namespace ws::emulator
