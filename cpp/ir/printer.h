#pragma once

#include "ir/function.h"

namespace ws::ir {

// Python source that parses back to an equal function.
std::string script(const Function& function);

}  // namespace ws::ir
