#include "emulator/instructions/scalar/integer.h"

#include <algorithm>

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/scalar/lanewise.h"
#include "emulator/machine/doubt_flow.h"

namespace ws::emulator {
namespace {

using Wide = unsigned __int128;

constexpr IntegerType kS32{32, true};

Bits add_saturating(Bits a, Bits b) { return kS32.clamp(kS32.extend(a) + kS32.extend(b)); }

Bits high_half_of_product(const IntegerType& type, Bits a, Bits b) {
  auto widen = [&](Bits x) {
    return type.is_negative(x) ? -Wide{type.magnitude(x)} : type.extend(x);
  };
  return Bits((widen(a) * widen(b)) >> type.bits());
}

// `function` on each half of a 16x2 value.
template <class Function>
Execute halfwise(Decoder& in, Function function) {
  auto both = [=](Bits a, Bits b) {
    return (function(a, b) & 0xffff) | (function(a >> 16, b >> 16) << 16);
  };
  return lanewise(in, both, Type::b32, Type::b32);
}

// add.cc, sub.cc and mad.cc, and addc, subc and madc, which also read the flag. The GPU subtracts
// by adding the complement, so after a subtraction the flag is set when there was no borrow.
Execute decode_with_carry(Decoder& in) {
  bool reads_flag = in.mnemonic().ends_with('c');
  bool writes_flag = in.accept("cc");
  bool subtracts = in.mnemonic().starts_with("sub");
  bool multiplies = in.mnemonic().starts_with("mad");
  bool high = multiplies && in.expect_any({"lo", "hi"}) == "hi";
  Type type = in.type({Type::u32, Type::s32, Type::u64, Type::s64});
  IntegerType integer(type);
  Slot d = in.destination();
  Slot a = in.source(type);
  Slot factor = multiplies ? in.source(type) : a;
  Slot b = in.source(type);
  Slot flag = in.carry_flag(reads_flag, writes_flag);
  return [=](Warp& warp, LaneMask lanes) {
    for (int lane : each_lane(lanes)) {
      Bits left = warp[a][lane];
      if (multiplies) {
        Bits by = warp[factor][lane];
        left = high ? high_half_of_product(integer, left, by) : left * by;
      }
      Bits right = subtracts ? ~warp[b][lane] : warp[b][lane];
      Bits carry = reads_flag ? warp[flag][lane] & 1U : Bits{subtracts};
      Wide sum = Wide{integer.truncate(left)} + integer.truncate(right) + carry;
      warp[d][lane] = Bits(sum);
      if (writes_flag) warp[flag][lane] = Bits(sum >> integer.bits());
    }
  };
}

bool uses_carry(const Decoder& in) {
  return std::find(in.modifiers().begin(), in.modifiers().end(), "cc") != in.modifiers().end();
}

// `d = product(a, b)` for a mul, and `d = product(a, b) + c` for a mad.
template <class Product>
Execute multiply_add(Decoder& in, Type type, Type result, Product product) {
  if (in.mnemonic().starts_with("mul")) return lanewise(in, product, type, type);
  if (result == Type::s32 && in.accept("sat")) {
    auto add = [=](Bits a, Bits b, Bits c) { return add_saturating(product(a, b), c); };
    return lanewise(in, add, type, type, result);
  }
  return lanewise(
      in, [=](Bits a, Bits b, Bits c) { return product(a, b) + c; }, type, type, result);
}

Execute decode_multiply24(Decoder& in) {
  int shift = in.expect_any({"lo", "hi"}) == "hi" ? 16 : 0;
  Type type = in.type({Type::u32, Type::s32});
  IntegerType factor(24, is_signed(type));
  return multiply_add(in, type, type, [=](Bits a, Bits b) {
    return (factor.extend(a) * factor.extend(b)) >> shift;
  });
}

Execute decode_sad(Decoder& in) {
  Type type = take_integer_type(in);
  auto sad = [integer = IntegerType(type)](Bits a, Bits b, Bits c) {
    return c + (integer.rank(a) < integer.rank(b) ? b - a : a - b);
  };
  return lanewise(in, sad, type, type, type);
}

Execute decode_dot_product(Decoder& in) {
  int terms = in.mnemonic() == "dp4a" ? 4 : 2;
  int first_byte = terms == 2 && in.expect_any({"lo", "hi"}) == "hi" ? 2 : 0;
  IntegerType left(32 / terms, is_signed(in.type({Type::u32, Type::s32})));
  IntegerType right(8, is_signed(in.type({Type::u32, Type::s32})));
  auto dot = [=](Bits a, Bits b, Bits c) {
    for (int i = 0; i < terms; ++i) {
      c += left.extend(a >> (i * left.bits())) * right.extend(b >> ((first_byte + i) * 8));
    }
    return c;
  };
  return lanewise(in, dot, Type::b32, Type::b32, Type::b32);
}

}  // namespace

Execute decode_integer_add(Decoder& in) {
  if (uses_carry(in)) return decode_with_carry(in);
  bool adds = in.mnemonic() == "add";
  auto add = [](Bits a, Bits b) { return a + b; };
  if (adds && in.accept_any({"u16x2", "s16x2"})) return halfwise(in, add);
  Type type = take_integer_type(in);
  if (type == Type::s32 && in.accept("sat")) {
    auto saturating = [=](Bits a, Bits b) {
      return kS32.clamp(kS32.extend(a) + (adds ? kS32.extend(b) : -kS32.extend(b)));
    };
    return lanewise(in, saturating, type, type);
  }
  if (adds) return lanewise(in, add, type, type);
  return lanewise(in, [](Bits a, Bits b) { return a - b; }, type, type);
}

Execute decode_integer_multiply(Decoder& in) {
  if (in.mnemonic() == "mad" && uses_carry(in)) return decode_with_carry(in);
  std::string_view part = in.expect_any({"lo", "hi", "wide"});
  Type type = take_integer_type(in);
  IntegerType integer(type);
  if (part == "lo") return multiply_add(in, type, type, [](Bits a, Bits b) { return a * b; });
  if (part == "hi") {
    return multiply_add(in, type, type,
                        [=](Bits a, Bits b) { return high_half_of_product(integer, a, b); });
  }
  if (integer.bits() == 64) in.fail(".wide takes 16- and 32-bit types");
  return multiply_add(in, type, integer.bits() == 16 ? Type::b32 : Type::b64,
                      [=](Bits a, Bits b) { return integer.extend(a) * integer.extend(b); });
}

Execute decode_integer_divide(Decoder& in) {
  bool wants_remainder = in.mnemonic() == "rem";
  Type type = take_integer_type(in);
  auto divide = [=, integer = IntegerType(type)](Bits a, Bits b) {
    // The manual leaves division by zero open. An H100 gives all ones, for the remainder too.
    if (integer.truncate(b) == 0) return ~Bits{0};
    Bits size = integer.magnitude(a) / integer.magnitude(b);
    Bits quotient = integer.is_negative(a ^ b) ? -size : size;
    return wants_remainder ? a - quotient * b : quotient;
  };
  Slot d = in.destination();
  Slot a = in.source(type);
  Slot b = in.source(type);
  return [=, run = map_slots(divide, d, a, b)](Warp& warp, LaneMask lanes) {
    LaneMask by_zero = lanes_holding(warp[b], lanes, 0, low_mask(bits_of(type)));
    run(warp, lanes);
    if (by_zero != 0) doubt_quotients(warp.state(), d, by_zero);
  };
}

Execute decode_integer_sign(Decoder& in) {
  Type type = in.type({Type::s16, Type::s32, Type::s64});
  if (in.mnemonic() == "neg") return lanewise(in, [](Bits a) { return -a; }, type);
  return lanewise(in, [integer = IntegerType(type)](Bits a) { return integer.magnitude(a); }, type);
}

Execute decode_integer_extremum(Decoder& in) {
  bool is_max = in.mnemonic() == "max";
  bool relu = in.accept("relu");
  auto packed = in.accept_any({"u16x2", "s16x2"});
  Type half = packed == "s16x2" ? Type::s16 : Type::u16;
  Type type = packed ? half : take_integer_type(in);
  auto pick = [=, integer = IntegerType(type)](Bits a, Bits b) {
    Bits picked = (integer.rank(a) < integer.rank(b)) == is_max ? b : a;
    return relu && integer.is_negative(picked) ? 0 : picked;
  };
  return packed ? halfwise(in, pick) : lanewise(in, pick, type, type);
}

Mnemonics integer_instructions() {
  return {
      {"addc", decode_with_carry},    {"subc", decode_with_carry},  {"madc", decode_with_carry},
      {"mul24", decode_multiply24},   {"mad24", decode_multiply24}, {"sad", decode_sad},
      {"rem", decode_integer_divide}, {"dp4a", decode_dot_product}, {"dp2a", decode_dot_product}};
}

}  // namespace ws::emulator
