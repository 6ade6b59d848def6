// Whether arguments suit a place in an instruction, and what they become there.
#pragma once

#include <span>
#include <string>

#include "ptx/call.h"
#include "ptx/form.h"

namespace ws::ptx {

// From worst to best.
enum class Fit : uint8_t {
  none,
  // With no change of bits: a count of the other signedness, a pointer as a uint64 or the reverse.
  converted,
  exact,
};

// `lanes` are the arguments of one place. For Fit::none, gives the reason if `why` is not null.
Fit fit(const Place& place, std::span<const Argument> lanes, std::string* why);

// The dtype in which the helper takes these lanes of a register place.
DType register_dtype(const Place& place, std::span<const Argument> lanes);

// An argument that fits, with a literal given its dtype: `dtype` for a register.
Operand make_operand(const Place& place, const Argument& argument, DType dtype);

// An immediate as the instruction spells it; empty if it is not yet a constant.
std::string immediate_text(const Expr& value);

// Why `offset` cannot be added to an address; empty if it can, once it is a constant.
std::string offset_problem(const Expr& offset);

}  // namespace ws::ptx
