#pragma once

#include "ir/function.h"

namespace ws::ir {

// Where two functions first differ, apart from names and spans; nothing if they do not.
std::optional<std::string> first_difference(const Function& a, const Function& b);

}  // namespace ws::ir
