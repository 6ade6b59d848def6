#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "arch/target.h"

namespace ws::emulator {

// A set of a warp's lanes, lane 0 in bit 0.
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

// One register across a warp. A value sits in the low bits, and the bits above its width are
// unspecified, so readers truncate. A predicate is 0 or 1.
using Lanes = std::array<uint64_t, kWarpSize>;

// An index into a warp's registers. Immediates, addresses of variables and special registers
// have slots too, so an instruction reads every operand the same way. A `.b128` register takes
// two in a row, the low half first.
using Slot = uint32_t;

// Where the lanes of one access go.
struct LaneAddresses {
  // In a dense access, all 32 lanes follow each other without a gap.
  enum class Pattern : uint8_t { scattered, uniform, dense };

  Lanes at;
  Pattern pattern;

  uint64_t operator[](int lane) const { return at[lane]; }
};

constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }
constexpr bool has_lane(LaneMask lanes, int lane) { return (lanes >> lane & 1U) != 0; }
constexpr int first_lane(LaneMask lanes) { return std::countr_zero(lanes); }

// `for (int lane : each_lane(mask))` visits the lanes of a mask in order.
class LaneRange {
 public:
  explicit constexpr LaneRange(LaneMask lanes) : lanes_(lanes) {}

  constexpr LaneRange begin() const { return *this; }
  static constexpr LaneRange end() { return LaneRange(0); }
  constexpr int operator*() const { return first_lane(lanes_); }
  constexpr void operator++() { lanes_ &= lanes_ - 1; }
  constexpr bool operator==(const LaneRange&) const = default;

 private:
  LaneMask lanes_;
};

constexpr LaneRange each_lane(LaneMask lanes) { return LaneRange(lanes); }

// Calls `visit(lane)` for each of `lanes`, in a plain loop if that is all of them.
template <class Visit>
[[gnu::always_inline]] inline void for_lanes(LaneMask lanes, const Visit& visit) {
  if (lanes == kAllLanes) {
    for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
  } else {
    for (int lane : each_lane(lanes)) visit(lane);
  }
}

// Those of `lanes` whose register, under `mask`, is `value`.
constexpr LaneMask lanes_holding(const Lanes& values, LaneMask lanes, uint64_t value,
                                 uint64_t mask) {
  uint64_t differences = 0;
  for (uint64_t held : values) differences |= held ^ value;
  if ((differences & mask) == 0 && (value & ~mask) == 0) return lanes;
  LaneMask found = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    found |= (values[lane] & mask) == value ? lane_bit(lane) : 0;
  }
  return found & lanes;
}

// Calls `visit(value, lanes)` for each distinct value of a register under `mask`.
template <class Visit>
void for_each_value(const Lanes& values, uint64_t mask, LaneMask lanes, const Visit& visit) {
  while (lanes != 0) {
    uint64_t value = values[first_lane(lanes)] & mask;
    LaneMask alike = lanes_holding(values, lanes, value, mask);
    lanes &= ~alike;
    visit(value, alike);
  }
}

}  // namespace ws::emulator
