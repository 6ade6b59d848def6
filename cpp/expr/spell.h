#pragma once

#include <functional>

#include "expr/expr.h"

namespace ws {

// Gives the text of a node that needs context, such as a variable's unique name, or "" to leave
// the node to `spell`. The text must bind as tightly as a Python name does.
using SpellHook = std::function<std::string(const Expr&)>;

// Python source that the parser turns back into `e`.
std::string spell(const Expr& e, const SpellHook& hook);
// As `spell`, but an int32 or bool constant also states its type.
std::string spell_typed(const Expr& e, const SpellHook& hook);
std::string spell(const Type& type);
std::string python_string(std::string_view text);

}  // namespace ws
