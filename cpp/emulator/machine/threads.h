#pragma once

#include <memory>
#include <vector>

#include "emulator/machine/state.h"

namespace ws::emulator {

// Runs a grid whose clusters are independent on several threads, and gives their machines,
// finished.
//
// Each thread has a machine of its own, which checks its share of the clusters. A cluster's
// schedule follows from the seed and its index, so if no byte that one thread writes is used by
// another, the outcome is that of running them in order. If one is, or if there is anything to
// report or to print, memory is left as it was and the result is empty: only a run in order says
// what comes first. It is also empty if the launch has no use for threads.
std::vector<std::unique_ptr<Machine>> run_on_threads(Setup& setup, const Launch& launch);

}  // namespace ws::emulator
