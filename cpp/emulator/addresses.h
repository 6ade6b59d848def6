// The emulator's 64-bit address space is cut into windows of 2^40 bytes. An array or variable has
// a window to itself and sits in the middle of it, so a stray address still says which it missed.
#pragma once

#include <cstdint>

namespace ws::emulator {

inline constexpr int kWindowBits = 40;
inline constexpr int kAreaBits = 56;
inline constexpr uint64_t kWindowsPerArea = uint64_t{1} << (kAreaBits - kWindowBits);

// What the top byte of a generic address selects.
enum class Area : uint8_t { arrays, globals, constants, parameters, local, shared, functions };

constexpr Area area_of(uint64_t address) { return Area(address >> kAreaBits); }

constexpr uint64_t area_base(Area area) { return uint64_t(area) << kAreaBits; }

constexpr uint64_t window_of(uint64_t address) {
  return (address >> kWindowBits) % kWindowsPerArea;
}

constexpr uint64_t window_middle(Area area, uint64_t window) {
  return area_base(area) + (window << kWindowBits) + (uint64_t{1} << (kWindowBits - 1));
}

inline constexpr uint64_t kParameters = window_middle(Area::parameters, 0);
// The two words that the driver gives a cooperative launch for its grid barrier.
inline constexpr uint64_t kGridWorkspace = window_middle(Area::parameters, 1);

// A `.const` address fits in 32 bits, so the low half of one names its window again.
inline constexpr int kConstantOffsetBits = 20;

constexpr uint64_t constant_address(uint64_t window) {
  return window_middle(Area::constants, window) + (window << kConstantOffsetBits) +
         (uint64_t{1} << (kConstantOffsetBits - 1));
}

// The generic form of a `.const` or `.param` address, which may have lost its high half.
constexpr uint64_t widen(Area area, uint64_t address) {
  if (address > UINT32_MAX) return address;
  return window_middle(area, area == Area::constants ? address >> kConstantOffsetBits : 0) +
         address;
}

// A shared address holds its block's rank in the cluster above this many bits, as on hardware.
inline constexpr int kSharedOffsetBits = 24;

constexpr uint32_t cluster_address(uint32_t rank, uint64_t address) {
  return (rank << kSharedOffsetBits) | (address & ((1U << kSharedOffsetBits) - 1));
}

constexpr uint64_t align_up(uint64_t offset, uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

}  // namespace ws::emulator
