#include "emulator/instructions/reduction.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "emulator/instructions/scalar/float_type.h"
#include "support/float_format.h"

namespace ws::emulator {
namespace {

using Op = Reduction::Op;

const FloatFormat& format_of(Type type) {
  if (type == Type::f16 || type == Type::f16x2) return formats::f16;
  if (type == Type::bf16 || type == Type::bf16x2) return formats::bf16;
  return type == Type::f64 ? formats::f64 : formats::f32;
}

// A double is wide enough that rounding a narrower sum through it changes nothing.
uint64_t combine_floats(const Reduction& reduction, uint64_t old, uint64_t operand) {
  const FloatFormat& format = format_of(reduction.type);
  auto flush = [&](double value) {
    bool flushes = reduction.flushes_f32 && &format == &formats::f32;
    return flushes && std::fabs(value) < FLT_MIN ? std::copysign(0.0, value) : value;
  };
  double a = flush(decode(format, old));
  double b = flush(decode(format, operand));
  if (&format == &formats::f64 && (std::isnan(a) || std::isnan(b))) {
    constexpr uint64_t kQuiet = uint64_t{1} << (formats::f64.mantissa_bits - 1);
    if (reduction.quiets_f64_nan) return (std::isnan(a) ? old : operand) | kQuiet;
    return std::isnan(b) ? operand : old;
  }
  double result = reduction.op == Op::add ? flush(a + b) : Extremum{reduction.op == Op::max}(a, b);
  if (std::isnan(result) && &format != &formats::f64) return format.canonical_nan();
  return encode(format, result);
}

}  // namespace

Op Reduction::take_op(Decoder& in) {
  // In the order of `Op`.
  std::initializer_list<std::string_view> names{"add", "min", "max", "inc", "dec",
                                                "and", "or",  "xor", "exch"};
  return Op(std::find(names.begin(), names.end(), in.expect_any(names)) - names.begin());
}

uint64_t Reduction::combine(uint64_t old, uint64_t operand) const {
  uint64_t mask = ~0ULL >> (64 - bits_of(type));
  uint64_t a = old & mask;
  uint64_t b = operand & mask;
  if (is_float(type) && op <= Op::max) return combine_floats(*this, a, b);
  uint64_t sign = is_signed(type) ? mask / 2 + 1 : 0;
  switch (op) {
    case Op::add:
      return a + b;
    case Op::min:
      return (a ^ sign) < (b ^ sign) ? a : b;
    case Op::max:
      return (a ^ sign) > (b ^ sign) ? a : b;
    case Op::inc:
      return a >= b ? 0 : a + 1;
    case Op::dec:
      return a == 0 || a > b ? b : a - 1;
    case Op::bit_and:
      return a & b;
    case Op::bit_or:
      return a | b;
    case Op::bit_xor:
      return a ^ b;
    default:
      return b;
  }
}

void Reduction::apply(std::span<std::byte> memory, const std::byte* operands) const {
  Reduction element = *this;
  if (type == Type::f16x2) element.type = Type::f16;
  if (type == Type::bf16x2) element.type = Type::bf16;
  if (type == Type::b128) element.type = Type::b64;
  size_t size = (bits_of(element.type) + 7) / 8;
  for (size_t at = 0; at + size <= memory.size(); at += size) {
    uint64_t old = 0;
    uint64_t operand = 0;
    std::memcpy(&old, &memory[at], size);
    std::memcpy(&operand, operands + at, size);
    uint64_t result = element.combine(old, operand);
    std::memcpy(&memory[at], &result, size);
  }
}

void deliver(AsyncAccess& memory, Space space, uint64_t to, std::span<const std::byte> bytes,
             const std::optional<Reduction>& reduction, ByteDoubts doubts) {
  if (!reduction) return memory.write(space, to, bytes, doubts);
  reduction->apply(memory.update(space, to, bytes.size(), doubts), bytes.data());
}

}  // namespace ws::emulator
