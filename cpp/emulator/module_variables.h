#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/addresses.h"

namespace ws::emulator {

// A `.global` or `.const` variable.
struct ModuleVariable {
  std::string name;
  uint64_t address = 0;
  uint64_t bytes = 0;
  // Its first value, to be padded with zeros.
  std::vector<std::byte> initial;

  bool is_writable() const { return area_of(address) == Area::globals; }
};

// Numbers the variables and functions of an area, each known by where the text of its module names
// it. Kernels that are given the same numbers agree on the addresses. Without one, each kernel
// counts for itself.
using Numbering = std::function<uint64_t(Area area, size_t position)>;

// The variable of that name, and then those that its first value points at. Throws `ArgumentError`
// if there is none.
std::vector<ModuleVariable> load_variable(std::string_view ptx, std::string_view name,
                                          const Numbering& numbering);

}  // namespace ws::emulator
