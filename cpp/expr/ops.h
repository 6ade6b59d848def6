// Constructors of expressions. Each checks types, throwing CompileError, and folds constants and
// trivial integer identities.
#pragma once

#include "expr/expr.h"

namespace ws {

Expr make_var(std::string name, Type type = dtypes::i32);
// A constant of any numeric dtype. Integers wrap, floats round, and vectors are filled.
Expr make_int(int64_t value, DType dtype);
Expr make_float(double value, DType dtype = dtypes::f32);
// An int32, or an int64 if it does not fit.
Expr make_int(int64_t value);
Expr make_bool(bool value);
Expr make_string(std::string text);

// The dtype in which the language does arithmetic on `a` and `b`.
DType promote(DType a, DType b);

// Promotes its operands; but a comparison takes only equal dtypes.
Expr binary(Op op, Expr a, Expr b);
// Here and in the operators below, a C++ integer takes the other operand's dtype.
Expr binary(Op op, const Expr& a, int64_t b);
Expr binary(Op op, int64_t a, const Expr& b);

#define WS_BINARY(name, op)                                                       \
  inline Expr name(const Expr& a, const Expr& b) { return binary(Op::op, a, b); } \
  inline Expr name(const Expr& a, int64_t b) { return binary(Op::op, a, b); }     \
  inline Expr name(int64_t a, const Expr& b) { return binary(Op::op, a, b); }
WS_BINARY(operator+, Add)
WS_BINARY(operator-, Sub)
WS_BINARY(operator*, Mul)
WS_BINARY(operator&, BitAnd)
WS_BINARY(operator|, BitOr)
WS_BINARY(operator^, BitXor)
WS_BINARY(operator<<, Shl)
WS_BINARY(operator>>, Shr)
WS_BINARY(floordiv, FloorDiv)
WS_BINARY(floormod, FloorMod)
WS_BINARY(minimum, Min)
WS_BINARY(maximum, Max)
WS_BINARY(eq, Eq)
WS_BINARY(ne, Ne)
WS_BINARY(lt, Lt)
WS_BINARY(le, Le)
WS_BINARY(gt, Gt)
WS_BINARY(ge, Ge)
#undef WS_BINARY

inline Expr logical_and(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
inline Expr logical_or(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
Expr logical_not(const Expr& a);
Expr bitwise_not(const Expr& a);
Expr operator-(const Expr& a);
// Rounds up for every pair of signs, and cannot overflow.
Expr ceildiv(const Expr& a, const Expr& b);

// A scalar is broadcast if `dtype` is a vector.
Expr cast(const Expr& value, DType dtype);
Expr reinterpret(const Expr& value, Type type);
// A bool as it is, and an integer compared with 0.
Expr as_condition(const Expr& value);
Expr select(const Expr& condition, const Expr& a, const Expr& b);
Expr if_then_else(const Expr& condition, const Expr& a, const Expr& b);

// One scalar gives itself.
Expr make_vector(std::vector<Expr> lanes);
Expr lane(const Expr& vector, int64_t index);

Expr load(DType dtype, const Expr& pointer, const Expr& offset);
Expr address(DType pointee, const Expr& pointer, const Expr& offset);
// The address that a Load reads.
Expr address_of(const Expr& element);
Expr make_call(std::string name, Type result, Effect effect, std::vector<Expr> args);

// `e` over new arguments, folded again; `e` itself if none has changed.
Expr with_args(const Expr& e, std::vector<Expr> args);

}  // namespace ws
