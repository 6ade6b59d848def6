#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace ws::emulator {

/// The arguments of `cuTensorMapEncodeTiled`, with the driver's own numbers for each enumeration.
/// Dimensions are innermost first.
struct TensorMap {
  static constexpr std::size_t max_rank = 5;
  static constexpr std::size_t encoded_bytes = 128;

  enum class Element : std::uint8_t {
    u8,
    u16,
    u32,
    s32,
    u64,
    s64,
    f16,
    f32,
    f64,
    bf16,
    f32_ftz,
    tf32,
    tf32_ftz,
    u4_packed,
    u4_padded,
    u6_padded,
  };
  enum class Swizzle : std::uint8_t {
    none,
    bytes32,
    bytes64,
    bytes128,
    bytes128_atom32,
    bytes128_atom32_flip8,
    bytes128_atom64,
  };

  std::uint64_t address = 0;
  /// In bytes, for dimensions 1 and up.
  std::array<std::uint64_t, max_rank - 1> strides{};
  std::array<std::uint64_t, max_rank> shape{};
  std::array<std::uint16_t, max_rank> box{};
  std::array<std::uint8_t, max_rank> element_strides{1, 1, 1, 1, 1};
  std::uint8_t rank = 0;
  Element element = Element::u8;
  Swizzle swizzle = Swizzle::none;
  std::uint8_t interleave = 0;
  bool fill_nan = false;
};

/// The 128 bytes that a kernel receives. They mean something to the emulator only.
std::array<std::byte, TensorMap::encoded_bytes> encode(const TensorMap& map);

}  // namespace ws::emulator
