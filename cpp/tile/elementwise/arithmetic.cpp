#include "tile/elementwise/arithmetic.h"

#include "ir/intrinsics/define.h"
#include "support/float_format.h"

namespace ws::tile {
namespace {

using namespace dtypes;
using ir::intrinsic;
using ir::ptx_value;

bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }
bool is_wide_float(DType dtype) { return dtype == f32 || dtype == f64; }
bool is_extreme(std::string_view op) { return op == "min" || op == "max"; }
bool is_polynomial(std::string_view op) {
  return op == "add" || op == "sub" || op == "mul" || op == "fma";
}

std::string float_name(DType dtype) { return std::string(float_format(dtype).name); }

// The operation as the language has it.
Expr plain(std::string_view op, const Lanes& x) {
  constexpr std::pair<std::string_view, Op> operators[] = {{"add", Op::Add}, {"sub", Op::Sub},
                                                           {"mul", Op::Mul}, {"div", Op::Div},
                                                           {"min", Op::Min}, {"max", Op::Max}};
  for (const auto& [name, node] : operators) {
    if (name == op) return binary(node, x[0], x[1]);
  }
  return op == "fma" && !x[0].dtype().is_float() ? x[0] * x[1] + x[2] : intrinsic(op, x);
}

const char* to_integral(std::string_view rounding) {
  return rounding == "rn"   ? "round"
         : rounding == "rm" ? "floor"
         : rounding == "rp" ? "ceil"
                            : "trunc";
}

}  // namespace

bool is_directed(std::string_view rounding) { return !rounding.empty() && rounding != "rn"; }

bool can_convert(DType from, DType to, std::string_view rounding) {
  if (!is_directed(rounding) || from == to || !to.is_float()) return true;
  return !from.is_vector() && from.bits <= 64 && (is_half(to) || is_wide_float(to));
}

Lanes Arithmetic::apply(std::string_view op, const std::vector<Lanes>& operands) {
  std::string opcode = packed_opcode(op, operands[0][0].dtype());
  size_t count = operands[0].size();
  Lanes results;
  while (!opcode.empty() && results.size() + 2 <= count) {
    Lanes pair = packed(opcode, operands, results.size());
    results.insert(results.end(), pair.begin(), pair.end());
  }
  while (results.size() < count) {
    Lanes arguments;
    arguments.reserve(operands.size());
    for (const Lanes& operand : operands) arguments.push_back(operand[results.size()]);
    results.push_back(scalar(op, arguments));
  }
  return results;
}

std::string Arithmetic::packed_opcode(std::string_view op, DType dtype) const {
  if (dtype == f32 && is_polynomial(op) && site_.has("sm_100"))
    return format("{}{}.f32x2", op, modifiers(dtype));
  if (!is_half(dtype)) return "";
  if (is_extreme(op)) return format("{}.{}x2", op, float_name(dtype));
  bool exists = is_polynomial(op) && (dtype == f16 || op == "fma" || site_.has("sm_90"));
  return exists ? format("{}.rn.{}x2", op, float_name(dtype)) : "";
}

// Only fast math flushes subnormals, as it does on the scalar path.
std::string Arithmetic::modifiers(DType dtype) const {
  return format(".{}{}", rounding_.empty() ? "rn" : rounding_,
                dtype == f32 && site_.function.fast_math ? ".ftz" : "");
}

Lanes Arithmetic::packed(const std::string& opcode, const std::vector<Lanes>& operands,
                         size_t first) {
  DType dtype = operands[0][0].dtype();
  Lanes words;
  for (const Lanes& operand : operands) {
    Lanes pair{operand[first], operand[first + 1]};
    words.push_back(dtype == f32 ? intrinsic("cuda.make_float2", pair)
                                 : reinterpret(make_vector(pair), u32));
  }
  Expr result = ptx_value(b_, opcode, words[0].dtype(), words);
  if (dtype != f32) return split(reinterpret(result, dtype.with_lanes(2)));
  return {intrinsic("cuda.float2_x", {result}), intrinsic("cuda.float2_y", {result})};
}

Expr Arithmetic::scalar(std::string_view op, const Lanes& arguments) {
  DType dtype = arguments[0].dtype();
  if (rounding_.empty() || !is_wide_float(dtype) || is_extreme(op)) return plain(op, arguments);
  return ptx_value(b_, format("{}{}.{}", op, modifiers(dtype), float_name(dtype)), dtype,
                   arguments);
}

Lanes Arithmetic::convert(const Lanes& values, DType to) {
  Lanes results;
  while (results.size() < values.size()) {
    size_t next = results.size();
    Lanes pair =
        next + 2 <= values.size() ? convert_pair(values[next], values[next + 1], to) : Lanes();
    if (pair.empty()) results.push_back(convert_one(values[next], to));
    results.insert(results.end(), pair.begin(), pair.end());
  }
  return results;
}

// Empty unless one instruction makes both.
Lanes Arithmetic::convert_pair(const Expr& low, const Expr& high, DType to) {
  DType from = low.dtype();
  bool exact_in_f32 = from == f32 || (is_half(from) && from != to);
  if (!exact_in_f32 || is_constant(low) || rounding_ == "rm" || rounding_ == "rp") return {};
  bool saturates = to == e4m3 || to == e5m2 || (to == e2m1 && site_.has("sm_100f"));
  if (!is_half(to) && !saturates) return {};
  std::string opcode = format("cvt.{}{}.{}x2.f32", rounding_.empty() ? "rn" : rounding_,
                              saturates ? ".satfinite" : "", float_name(to));
  DType word{DType::UInt, uint16_t(2 * to.bits)};
  Expr pair = ptx_value(b_, opcode, word, {cast(high, f32), cast(low, f32)});
  return split(reinterpret(pair, to.with_lanes(2)));
}

// Rounding twice in one direction is the same as rounding once, so any path may go through float32.
Expr Arithmetic::convert_one(const Expr& value, DType to) {
  DType from = value.dtype();
  if (!rounding_.empty() && from.is_float() && to.is_integer()) {
    return cast(intrinsic(to_integral(rounding_), {value}), to);
  }
  if (!is_directed(rounding_) || from == to || !to.is_float()) return cast(value, to);
  if (is_half(to)) {
    std::string opcode = format("cvt.{}.{}.f32", rounding_, float_name(to));
    return reinterpret(ptx_value(b_, opcode, u16, {convert_one(value, f32)}), to);
  }
  if (from.bits <= 16 || (to == f64 && from.bits == 32)) return cast(value, to);  // Exact.
  char kind = from.is_float() ? 'f' : from.is_signed() ? 's' : 'u';
  return ptx_value(b_, format("cvt.{}.{}.{}{}", rounding_, float_name(to), kind, from.bits), to,
                   {value});
}

Lanes Arithmetic::split(const Expr& vector) {
  Expr held = b_.let("lanes", vector);
  Lanes lanes(vector.dtype().lanes);
  for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = lane(held, int64_t(i));
  return lanes;
}

}  // namespace ws::tile
