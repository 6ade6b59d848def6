// The emulator's 64-bit address space is cut into windows of 2^40 bytes. An array or variable has
// a window to itself and sits in the middle of it, so a stray address still says which it missed.
#pragma once

#include <cstdint>

namespace ws::emulator {

inline constexpr int window_bits = 40;
inline constexpr int area_bits = 56;
inline constexpr std::uint64_t windows_per_area = std::uint64_t{1} << (area_bits - window_bits);

/// What the top byte of a generic address selects.
enum class Area : std::uint8_t { arrays, globals, constants, parameters, local, shared, functions };

constexpr Area area_of(std::uint64_t address) { return static_cast<Area>(address >> area_bits); }

constexpr std::uint64_t area_base(Area area) {
  return static_cast<std::uint64_t>(area) << area_bits;
}

constexpr std::uint64_t window_of(std::uint64_t address) {
  return (address >> window_bits) % windows_per_area;
}

constexpr std::uint64_t window_middle(Area area, std::uint64_t window) {
  return area_base(area) + (window << window_bits) + (std::uint64_t{1} << (window_bits - 1));
}

/// The two words that the driver gives a cooperative launch for its grid barrier.
inline constexpr std::uint64_t grid_workspace = window_middle(Area::parameters, 1);

/// The first kilobyte of shared memory is the system's, as on hardware.
inline constexpr std::uint32_t shared_start = 1024;

constexpr std::uint64_t align_up(std::uint64_t offset, std::uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

}  // namespace ws::emulator
