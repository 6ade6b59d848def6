#pragma once

#include <optional>

#include "emulator/machine/state.h"

namespace ws::emulator {

// Runs a launch as many times as its checks need, and leaves memory as one run would. Gives the
// first finding, with the others attached.
std::optional<EmulationError> run_and_check(Setup& setup, const Launch& launch);

}  // namespace ws::emulator
