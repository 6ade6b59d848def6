// cvt. Integer results are extended to 64 bits, since a destination may be wider than its type.
#include <algorithm>
#include <cmath>

#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/scalar/float_type.h"

namespace ws::emulator {
namespace {

using RoundToWhole = double (*)(double);

RoundToWhole accept_whole_rounding(Decoder& in) {
  if (in.accept("rni")) return [](double value) { return std::nearbyint(value); };
  if (in.accept("rzi")) return [](double value) { return std::trunc(value); };
  if (in.accept("rmi")) return [](double value) { return std::floor(value); };
  if (in.accept("rpi")) return [](double value) { return std::ceil(value); };
  return nullptr;
}

Execute integer_to_integer(Decoder& in, const IntegerType& to, Type source) {
  IntegerType from(source);
  if (in.accept("sat")) return lanewise(in, [=](Bits a) { return to.clamp(a, from); }, source);
  return lanewise(in, [=](Bits a) { return to.extend(from.extend(a)); }, source);
}

Execute float_to_integer(Decoder& in, const IntegerType& to, FloatType from) {
  RoundToWhole round = accept_whole_rounding(in);
  if (round == nullptr || from.count > 1) {
    in.fail("it needs one float and .rni, .rzi, .rmi or .rpi");
  }
  from.ftz = from.is(formats::f32) && in.accept("ftz");
  in.accept("sat");  // These conversions always saturate.
  bool is_wide = from.is(formats::f64) || to.bits() == 64;
  Bits of_nan = is_wide ? to.extend(Bits{1} << (to.bits() - 1)) : 0;
  auto convert = [=](Bits a) {
    double whole = round(from.read(a));
    if (std::isnan(whole)) return of_nan;
    if (whole >= 0x1p64) return to.highest();
    if (whole >= 0) return to.clamp(Bits(whole), {64, false});
    return whole <= -0x1p63 ? to.lowest() : to.clamp(int64_t(whole));
  };
  return lanewise(in, convert, from.storage);
}

Execute integer_to_float(Decoder& in, const FloatType& to, Type source) {
  if (to.count > 1) in.fail("an integer converts to one float");
  IntegerType from(source);
  auto convert = [=](Bits a) {
    Bits size = from.magnitude(a);
    // Where a double would round first, fold the bits that it drops into one that it keeps.
    constexpr Bits dropped = low_mask(11);
    if (size >> 53 != 0 && !to.is(formats::f64)) {
      size = (size | ((size & dropped) + dropped)) & ~dropped;
    }
    return to.write(from.is_negative(a) ? double(int64_t(-size)) : double(size));
  };
  return with_host_rounding(to.rounding, lanewise(in, convert, source));
}

// The GPU does this with integer instructions, which make infinity of some NaNs.
Execute decode_tf32_ties_away(Decoder& in) {
  bool saturates = in.accept("satfinite");
  in.expect("tf32");
  auto convert = [=](Bits a) {
    constexpr Bits exponent = 0x7f800000, last_place = 0x2000;
    auto is_finite = [](Bits bits) { return (bits & exponent) != exponent; };
    Bits rounded = (is_finite(a) ? a + last_place / 2 : a) & ~(last_place - 1);
    return saturates && !is_finite(rounded) ? rounded - last_place : rounded;
  };
  return lanewise(in, convert, in.type({Type::f32}));
}

// Rounds away from zero where the random bits carry out of the bits that are dropped.
Execute round_stochastically(Decoder& in, const FloatType& to, const FloatType& from) {
  // The manual does not say how they line up with an f16 subnormal, or in the narrower formats.
  if (!to.is(formats::bf16) || to.count != 2 || !from.is_native()) {
    in.fail(".rs is emulated only from f32 to bf16x2");
  }
  auto convert = [=](Bits a, Bits random, int index) {
    double value = from.read(a);
    bool carries = (a & 0xffff) + bit_field(random, 16 * index, 16) > 0xffff;
    FloatType result = to;
    result.rounding = !carries ? Rounding::toward_zero : value < 0 ? Rounding::down : Rounding::up;
    return result.write(value, index);
  };
  auto pack = [=](Bits a, Bits b, Bits random) {
    return convert(a, random, 1) | convert(b, random, 0);
  };
  return lanewise(in, pack, Type::f32, Type::f32, Type::b32);
}

Execute widen_and_scale(Decoder& in, const FloatType& to, const FloatType& from) {
  if (to.count != 2 || from.count != 2) in.fail("it scales a pair");
  auto convert = [=, scale = *parse_float_type("ue8m0x2")](Bits a, Bits scales) {
    return to.write(from.read(a, 0) * scale.read(scales, 0), 0) |
           to.write(from.read(a, 1) * scale.read(scales, 1), 1);
  };
  return lanewise(in, convert, from.storage, Type::b16);
}

// These three give what `FloatType` does, for the conversions that kernels run most.

uint32_t nearest_bf16(uint32_t bits) {
  uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return (bits & 0x7fff'ffff) > 0x7f80'0000 ? 0x7fff : rounded;
}

uint32_t nearest_f16(uint32_t bits) {
  constexpr uint32_t kSmallestNormal = 0x3880'0000, kRebias = (127 - 15) << 23, kHalf = 0x3f00'0000;
  uint32_t size = bits & 0x7fff'ffff;
  uint32_t normal = std::min((size - kRebias + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00U);
  // The last place of 0.5 is that of a subnormal f16.
  uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - kHalf;
  uint32_t is_small = -uint32_t(size < kSmallestNormal);
  return size > 0x7f80'0000 ? 0x7fff
                            : (bits >> 16 & 0x8000) | (subnormal & is_small) | (normal & ~is_small);
}

uint32_t widened_f16(uint32_t bits) {
  constexpr uint32_t kRebias = (127 - 15) << 23;
  uint32_t size = bits & 0x7fff;
  uint32_t normal = size == 0x7c00 ? 0x7f80'0000 : (size << 13) + kRebias;
  auto subnormal = std::bit_cast<uint32_t>(float(int32_t(size)) * 0x1p-24F);
  uint32_t is_small = -uint32_t(size < 0x400);
  return size > 0x7c00 ? 0x7fff'ffff
                       : (bits & 0x8000) << 16 | (subnormal & is_small) | (normal & ~is_small);
}

template <uint32_t (*Round)(uint32_t)>
Execute narrow_f32(Decoder& in, int count) {
  if (count == 1) return lanewise(in, [](Bits a) { return Round(a); }, Type::f32);
  return lanewise(
      in, [](Bits a, Bits b) { return Round(a) << 16 | Round(b); }, Type::f32, Type::f32);
}

Execute float_to_float(Decoder& in, const FloatType& to, const FloatType& from) {
  if (in.accept("rs")) return round_stochastically(in, to, from);
  if (in.accept("scaled::n2::ue8m0")) return widen_and_scale(in, to, from);
  RoundToWhole round = to.count == from.count ? accept_whole_rounding(in) : nullptr;
  bool is_plain = round == nullptr && !to.sat && !from.ftz && !to.ftz;
  if (is_plain && !to.relu && to.rounding == Rounding::nearest_even &&
      to.overflow == Overflow::ieee) {
    if (from.is_native() && to.is(formats::bf16)) return narrow_f32<nearest_bf16>(in, to.count);
    if (from.is_native() && to.is(formats::f16)) return narrow_f32<nearest_f16>(in, to.count);
    if (from.storage == Type::f16 && to.is_native()) {
      return lanewise(in, [](Bits a) { return widened_f16(a); }, Type::f16);
    }
  }
  if (to.count == 2 && from.is_native()) {
    auto pack = [=, f32 = Single(false)](Bits a, Bits b) {
      return to.write(f32.read(a), 1) | to.write(f32.read(b), 0);
    };
    return lanewise(in, pack, Type::f32, Type::f32);
  }
  if (to.count != from.count) in.fail("its types hold different numbers of elements");
  bool widens_bf16 = from.storage == Type::bf16 && to.storage == Type::f32;
  if (is_plain && (widens_bf16 || (to.format == from.format && to.format->bits() >= 32))) {
    return lanewise(
        in, [shift = widens_bf16 ? 16 : 0](Bits a) { return a << shift; }, from.storage);
  }
  // Conversions from and to f64 keep what they can of a NaN's payload.
  bool keeps_nan = from.is(formats::f64) && !to.sat;
  auto convert = [=](Bits a) {
    double value = from.read(a);
    if (std::isnan(value) && keeps_nan) return encode(*to.format, value);
    if (std::isnan(value) && from.ftz) value = from.read(from.format->canonical_nan());
    Bits first = to.write(round != nullptr ? round(value) : value);
    return to.count == 1 ? first : first | to.write(from.read(a, 1), 1);
  };
  return lanewise(in, convert, from.storage);
}

// One of cvt's two types: a float, or else an integer.
struct Side {
  std::optional<FloatType> real;
  Type integer = Type::b32;
};

Side take_side(Decoder& in) {
  for (std::string_view name : in.modifiers()) {
    Side side{parse_float_type(name), parse_type(name).value_or(Type::pred)};
    if (!side.real && (side.integer < Type::u8 || side.integer > Type::s64)) continue;
    in.expect(name);
    return side;
  }
  in.fail("it needs two integer or float types that the emulator knows");
}

Execute decode_cvt(Decoder& in) {
  if (in.accept("rna")) return decode_tf32_ties_away(in);
  Side to = take_side(in);
  Side from = take_side(in);
  if (!to.real) {
    IntegerType integer(to.integer);
    return from.real ? float_to_integer(in, integer, *from.real)
                     : integer_to_integer(in, integer, from.integer);
  }
  FloatType& result = *to.real;
  bool ftz = in.accept("ftz");
  result.rounding = accept_rounding(in).value_or(Rounding::nearest_even);
  result.overflow = in.accept("satfinite") ? Overflow::saturate : Overflow::ieee;
  result.ftz = ftz && result.is(formats::f32);
  result.sat = in.accept("sat");
  result.relu = in.accept("relu");
  if (!from.real) return integer_to_float(in, result, from.integer);
  // Whatever the manual says, an H100 does not flush on the way to f16.
  from.real->ftz = ftz && from.real->is(formats::f32) && !result.is(formats::f16);
  return float_to_float(in, result, *from.real);
}

Execute decode_cvt_pack(Decoder& in) {
  in.expect("sat");
  auto name = in.expect_any({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  IntegerType to(name.ends_with("16") ? 16 : name[1] - '0', name[0] == 's');
  Type source = in.type({Type::s32});
  auto pack = [=, from = IntegerType(source)](Bits a, Bits b) {
    return (to.truncate(to.clamp(a, from)) << to.bits()) | to.truncate(to.clamp(b, from));
  };
  if (to.bits() == 16) return lanewise(in, pack, source, source);
  auto pack_under = [=](Bits a, Bits b, Bits c) { return (c << (2 * to.bits())) | pack(a, b); };
  return lanewise(in, pack_under, source, source, in.type({Type::b32}));
}

}  // namespace

Mnemonics conversion_instructions() { return {{"cvt", decode_cvt}, {"cvt.pack", decode_cvt_pack}}; }

}  // namespace ws::emulator
