// Instructions whose result in each lane depends on that lane's operands alone.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>

#include "emulator/decode/decoder.h"
#include "emulator/wide_vectors.h"

namespace ws::emulator {

// What a register holds in one lane.
using Bits = uint64_t;

constexpr Bits low_mask(Bits count) { return count >= 64 ? ~Bits{0} : (Bits{1} << count) - 1; }

// The `count` bits of a descriptor from bit `first` up.
constexpr int bit_field(Bits descriptor, int first, int count) {
  return int((descriptor >> first) & low_mask(count));
}

// The width and signedness of an integer, as data, so that one loop serves every type.
class IntegerType {
 public:
  constexpr IntegerType(int bits, bool is_signed)
      : bits_(bits), mask_(low_mask(bits)), sign_(is_signed ? Bits{1} << (bits - 1) : 0) {}
  explicit IntegerType(Type type) : IntegerType(bits_of(type), emulator::is_signed(type)) {}

  int bits() const { return bits_; }
  bool is_signed() const { return sign_ != 0; }
  Bits truncate(Bits value) const { return value & mask_; }
  // The value, sign- or zero-extended to 64 bits.
  Bits extend(Bits value) const { return ((value & mask_) ^ sign_) - sign_; }
  // An unsigned number that sorts as the value does.
  Bits rank(Bits value) const { return (value & mask_) ^ sign_; }
  bool is_negative(Bits value) const { return (value & sign_) != 0; }
  Bits magnitude(Bits value) const { return is_negative(value) ? -extend(value) : extend(value); }
  Bits lowest() const { return -sign_; }
  Bits highest() const { return mask_ ^ sign_; }

  // The nearest value of this type to `value`, which has type `from`.
  Bits clamp(Bits value, const IntegerType& from = {64, true}) const {
    if (from.is_negative(value)) {
      return from.magnitude(value) > sign_ ? lowest() : from.extend(value);
    }
    return from.extend(value) > highest() ? highest() : from.extend(value);
  }

 private:
  int bits_;
  Bits mask_;
  Bits sign_;
};

template <class Function, class... Sources>
WS_WIDE_VECTORS void map_all_lanes(const Function& given, Lanes& d, const Sources&... sources) {
  // A copy, which the results cannot alias.
  const Function function = given;
  WS_INDEPENDENT_LANES
  for (int lane = 0; lane < kWarpSize; ++lane) d[lane] = function(sources[lane]...);
}

// `d = function(sources...)` in each active lane.
template <class Function, class... Slots>
Execute map_slots(Function function, Slot d, Slots... sources) {
  return [=](Warp& warp, LaneMask lanes) {
    if (lanes != kAllLanes || !kHasWideVectors) {
      for (int lane : each_lane(lanes)) warp[d][lane] = function(warp[sources][lane]...);
      return;
    }
    map_all_lanes(function, warp[d], warp[sources]...);
  };
}

// The same for a statement's operands `d, a, ...`, with one source of each of `types`.
template <class Function, class... Types>
Execute lanewise(Decoder& in, Function function, Types... types) {
  // Braces take the operands from left to right, which a call's arguments would not.
  std::array slots{in.destination(), in.source(types)...};
  return std::apply([&](auto... slot) { return map_slots(function, slot...); }, slots);
}

// Takes one of the six types that most integer instructions allow.
inline Type take_integer_type(Decoder& in) {
  return in.type({Type::u16, Type::u32, Type::u64, Type::s16, Type::s32, Type::s64});
}

}  // namespace ws::emulator
