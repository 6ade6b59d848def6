#pragma once

#include "arch/target.h"
#include "lower/kernel.h"

namespace ws::lower {

// Runs every pass. Only tile dispatch looks at `target`.
Kernel lower(const ir::Function& function, const Target& target);

}  // namespace ws::lower
