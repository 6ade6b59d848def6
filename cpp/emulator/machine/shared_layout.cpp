#include "emulator/machine/shared_layout.h"

#include <algorithm>

#include "emulator/addresses.h"

namespace ws::emulator {

SharedLayout::SharedLayout(const Program& program, const Launch& launch)
    : end_(program.dynamic_shared.offset + launch.shared_bytes),
      limits_(align_up(end_, kChunkBytes) / kChunkBytes) {
  const Extent& dynamic = program.dynamic_shared;
  for (const SharedName& name : launch.shared_names) {
    names_.push_back({name.name, dynamic.offset + name.offset, name.size});
  }
  std::vector<Extent> variables = program.shared_variables;
  if (launch.shared_bytes != 0) {
    variables.push_back({dynamic.name, dynamic.offset, launch.shared_bytes});
  }
  for (const Extent& variable : variables) {
    const std::uint32_t limit = variable.offset + variable.bytes;
    for (std::uint32_t at = variable.offset; at < limit; at += kChunkBytes) {
      limits_[at / kChunkBytes] = limit;
    }
    used_bytes_ += variable.bytes;
    names_.push_back(variable);
  }
}

const Extent* SharedLayout::nearest(std::int64_t offset) const {
  const auto distance = [&](const Extent& extent) {
    const std::int64_t start = extent.offset;
    return std::max({start - offset, offset - (start + extent.bytes - 1), std::int64_t{0}});
  };
  const auto found = std::min_element(names_.begin(), names_.end(),
                                      [&](auto& a, auto& b) { return distance(a) < distance(b); });
  return found == names_.end() ? nullptr : &*found;
}

}  // namespace ws::emulator
