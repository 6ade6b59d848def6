#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ws {

struct FloatFormat;

// The type of a value: an element kind, its width, and a number of lanes.
struct DType {
  // The float kinds are in the order of promotion: an earlier one wins.
  enum Kind : uint8_t {
    Void,
    Handle,
    TensorMap,
    Bool,
    Int,
    UInt,
    Float,
    BFloat,
    E4M3,
    E5M2,
    E8M0,
    E2M3,
    E3M2,
    E2M1,
  };

  Kind kind = Void;
  uint16_t bits = 0;  // Of one lane. A bool takes a byte.
  uint16_t lanes = 1;

  constexpr bool operator==(const DType&) const = default;

  constexpr bool is_void() const { return kind == Void; }
  constexpr bool is_pointer() const { return kind == Handle; }
  constexpr bool is_bool() const { return kind == Bool; }
  constexpr bool is_signed() const { return kind == Int; }
  constexpr bool is_unsigned() const { return kind == UInt; }
  constexpr bool is_integer() const { return kind == Int || kind == UInt; }
  constexpr bool is_float() const { return kind >= Float; }
  constexpr bool is_number() const { return kind >= Bool; }
  constexpr bool is_vector() const { return lanes > 1; }

  constexpr DType element() const { return {kind, bits, 1}; }
  constexpr DType with_lanes(int count) const { return {kind, bits, uint16_t(count)}; }
  // Bits that one lane takes in memory: 4-bit floats are packed, 6-bit floats take a byte.
  constexpr int storage_bits() const { return bits == 6 ? 8 : bits; }
  // Bytes that `count` values take in memory, rounded up.
  constexpr int64_t bytes(int64_t count = 1) const {
    return (count * storage_bits() * lanes + 7) / 8;
  }
};

namespace dtypes {
inline constexpr DType none{}, handle{DType::Handle, 64}, tensormap{DType::TensorMap, 1024};
inline constexpr DType boolean{DType::Bool, 8};
inline constexpr DType i8{DType::Int, 8}, i16{DType::Int, 16}, i32{DType::Int, 32};
inline constexpr DType i64{DType::Int, 64}, i128{DType::Int, 128};
inline constexpr DType u8{DType::UInt, 8}, u16{DType::UInt, 16}, u32{DType::UInt, 32};
inline constexpr DType u64{DType::UInt, 64}, u128{DType::UInt, 128};
inline constexpr DType f16{DType::Float, 16}, f32{DType::Float, 32}, f64{DType::Float, 64};
inline constexpr DType bf16{DType::BFloat, 16};
inline constexpr DType e4m3{DType::E4M3, 8}, e5m2{DType::E5M2, 8}, e8m0{DType::E8M0, 8};
inline constexpr DType e2m3{DType::E2M3, 6}, e3m2{DType::E3M2, 6}, e2m1{DType::E2M1, 4};
}  // namespace dtypes

// The language's spelling, such as "float32x4". Parsing throws CompileError for any other.
std::string to_text(DType dtype);
DType parse_dtype(std::string_view name);

const FloatFormat& float_format(DType dtype);

// Where a pointer points. `generic` means that it is not known.
enum class Space : uint8_t { generic, global, shared, local, tmem };

std::string to_text(Space space);
// Takes the language's scope names; "shared.dyn" is `shared`, and "" is `generic`.
Space parse_space(std::string_view scope);

// A dtype and, for a pointer, what it points to. An untyped handle has a void pointee.
struct Type {
  constexpr Type(DType value = {}) : dtype(value) {}  // Implicit: most types are just a dtype.
  constexpr Type(DType to, Space in) : dtype(dtypes::handle), pointee(to), space(in) {}
  constexpr bool operator==(const Type&) const = default;

  DType dtype;
  DType pointee;
  Space space = Space::generic;
};

std::string to_text(const Type& type);

}  // namespace ws
