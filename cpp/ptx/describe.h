// Entries and forms as text, for error messages and the reference.
#pragma once

#include <string>
#include <vector>

#include "ptx/form.h"

namespace ws::ptx {

// As the manual would write it: "ld{.space}.type d, [addr]{, cache_policy}".
std::string syntax_line(const Entry& entry);

// With types and counts: "ld.global.v2.f32 {d: 2 x float32}, [addr: global]".
std::string syntax_line(const Form& form);

// ".type = .f32 .f64".
std::string choices_line(const Slot& slot);

// The entry's syntax, choices, operands, rules and floors, a line each.
std::vector<std::string> describe(const Entry& entry);

}  // namespace ws::ptx
