// Follows doubtful values from an instruction's operands to its results.
#pragma once

#include "emulator/machine/state.h"

namespace ws::emulator {

// Runs an instruction some of whose operands are doubtful in `lanes`.
void run_doubtful(WarpState& state, const Instruction& instruction, LaneMask lanes);

// As `run_following_doubts`, for any number of operands.
void run_with_many_slots(WarpState& state, const Instruction& instruction, LaneMask lanes);

// The guard of `instruction` is doubtful in `lanes`, and nothing but results can come of it.
void doubt_guarded_results(WarpState& state, const Instruction& instruction, LaneMask lanes);
// Likewise where more can.
void report_doubtful_guard(WarpState& state, const Instruction& instruction, LaneMask lanes);

// `lanes` have come from a branch that only selects to where its paths meet. If its guard is
// doubtful, so is every result on either path.
void doubt_selected_results(WarpState& state, Pc branch, LaneMask lanes);

// The current instruction has divided by zero in `lanes`.
void doubt_quotients(WarpState& state, Slot result, LaneMask lanes);

// Runs an instruction, and keeps the doubts of registers up to date.
[[gnu::always_inline]] inline void run_following_doubts(WarpState& state,
                                                        const Instruction& instruction,
                                                        LaneMask lanes) {
  RegisterDoubts& doubts = state.doubts;
  if (!instruction.few_slots) return run_with_many_slots(state, instruction, lanes);
  const auto& [reads, writes] = *instruction.few_slots;
  LaneMask doubtful = doubts.lanes(reads[0]) | doubts.lanes(reads[1]) | doubts.lanes(reads[2]) |
                      doubts.lanes(reads[3]);
  if ((doubtful & lanes) != 0) return run_doubtful(state, instruction, lanes);
  doubts.clear(writes[0], lanes);
  doubts.clear(writes[1], lanes);
  instruction.run(state.warp, lanes);
}

}  // namespace ws::emulator
