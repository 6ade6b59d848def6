#include "ptx/types.h"

#include <algorithm>

namespace ws::ptx {
namespace {

using namespace dtypes;

std::vector<PtxType> list_types() {
  std::vector<PtxType> types = {
      {"pred", 1, {u32}},
      {"b8", 8, {u8, i8}},
      {"b16", 16, {u16, i16, f16, bf16}},
      {"b32", 32, {u32, i32, f32}},
      {"b64", 64, {u64, i64, f64}},
      {"b128", 128, {u128, i128}},
      {"f16", 16, {u16, f16}},
      {"bf16", 16, {u16, bf16}},
  };
  auto add = [&](std::initializer_list<std::string_view> names, DType holder) {
    for (std::string_view name : names) types.push_back({name, holder.bits, {holder}});
  };
  add({"s8"}, i8);
  add({"s16"}, i16);
  add({"s32"}, i32);
  add({"s64"}, i64);
  add({"f32"}, f32);
  add({"f64"}, f64);
  add({"u8", "e4m3", "e5m2", "e2m1x2"}, u8);
  add({"u16", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x4", "ue8m0x2", "ue5m3x2", "s2f6x2"},
      u16);
  add({"u32", "tf32", "f16x2", "bf16x2", "u16x2", "s16x2", "u8x4", "s8x4", "e4m3x4", "e5m2x4",
       "e2m3x4", "e3m2x4", "e2m1p4x4", "ue8m0x4"},
      u32);
  add({"u64", "f32x2"}, u64);
  const std::pair<std::string_view, int> parts[] = {
      {"b1", 1}, {"b2", 2},   {"u2", 2},   {"s2", 2},   {"b4", 4},    {"u4", 4},
      {"s4", 4}, {"e2m1", 4}, {"e2m3", 6}, {"e3m2", 6}, {"ue8m0", 8}, {"ue4m3", 8}};
  for (auto [name, bits] : parts) types.push_back({name, bits});
  return types;
}

void add_new(std::vector<DType>& holders, std::initializer_list<DType> more) {
  for (DType dtype : more) {
    if (std::ranges::count(holders, dtype) == 0) holders.push_back(dtype);
  }
}

void add_integers(std::vector<DType>& holders, int bits) {
  add_new(holders, {{DType::UInt, uint16_t(bits)}, {DType::Int, uint16_t(bits)}});
}

}  // namespace

std::span<const PtxType> all_types() {
  static const std::vector<PtxType> types = list_types();
  return types;
}

const PtxType* find_type(std::string_view name) {
  auto found = std::ranges::find(all_types(), name, &PtxType::name);
  return found == all_types().end() ? nullptr : &*found;
}

std::vector<DType> wider_holders(const PtxType& type) {
  std::vector<DType> holders = type.holders;
  for (int bits = type.bits; bits <= 128; bits *= 2) add_integers(holders, bits);
  return holders;
}

std::vector<DType> same_size_holders(const PtxType& type) {
  std::vector<DType> holders = type.holders;
  add_integers(holders, type.bits);
  // Halves reach the assembler in untyped registers.
  if (type.bits == 16) add_new(holders, {f16, bf16});
  return holders;
}

}  // namespace ws::ptx
