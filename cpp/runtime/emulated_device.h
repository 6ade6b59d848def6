#pragma once

#include <span>

#include "emulator/launch.h"
#include "lower/launch_plan.h"

namespace ws::runtime {

// Runs `plan` with the emulator as its device. The tensors are in host memory, and their addresses
// are changed to the emulator's. `launch` brings the emulator's options.
void emulate(const lower::LaunchPlan& plan, const emulator::Kernel& kernel,
             std::span<lower::Argument> arguments, emulator::Launch launch);

}  // namespace ws::runtime
