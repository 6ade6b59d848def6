// PTX's types, and the dtypes that can hold each in a register.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "expr/dtype.h"

namespace ws::ptx {

struct PtxType {
  std::string_view name;
  int bits;
  // The first is the default. Empty for a type that exists only as a part of a register.
  std::vector<DType> holders;
};

std::span<const PtxType> all_types();
// Null if `name` is not a type.
const PtxType* find_type(std::string_view name);

// The holders of `type`, and then the integer registers at least as wide: what ld, st and cvt take.
std::vector<DType> wider_holders(const PtxType& type);
// The holders of `type`, and then those of its size that the assembler treats as plain bits.
std::vector<DType> same_size_holders(const PtxType& type);

}  // namespace ws::ptx
