// The arithmetic of single values, as the GPU does it. Integers are held as `ExprNode::int_value`.
#pragma once

#include "expr/expr.h"

namespace ws {

// `value` reduced to an integer or bool dtype of at most 64 bits.
int64_t wrap(int64_t value, DType dtype);
// `value` rounded to nearest. Formats of 8 bits or fewer saturate to their finite range.
double round_to(double value, DType dtype);

// A binary operation on operands of `dtype`; a comparison gives 0 or 1. Nothing for a division
// by zero.
std::optional<int64_t> fold_int(Op op, DType dtype, int64_t a, int64_t b);
double fold_float(Op op, DType dtype, double a, double b);

double int_to_float(int64_t value, DType from, DType to);
// Truncates. Nothing if the result does not fit.
std::optional<int64_t> float_to_int(double value, DType to);

}  // namespace ws
