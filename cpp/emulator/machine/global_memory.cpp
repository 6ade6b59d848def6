#include "emulator/machine/global_memory.h"

#include <algorithm>

#include "emulator/decode/program.h"
#include "support/error.h"

namespace ws::emulator {

void assign_addresses(std::vector<Region>& regions) {
  // Host allocators align to this, so a view that starts off such a boundary still does.
  constexpr std::uintptr_t kKeptAlignment = 16;
  const auto host = [](const Region* region) {
    return reinterpret_cast<std::uintptr_t>(region->data);
  };
  std::vector<Region*> sorted;
  sorted.reserve(regions.size());
  for (Region& region : regions) sorted.push_back(&region);
  std::sort(sorted.begin(), sorted.end(), [&](auto* a, auto* b) { return host(a) < host(b); });

  for (auto first = sorted.begin(); first != sorted.end();) {
    auto last = first + 1;
    for (auto end = host(*first) + (*first)->size; last != sorted.end() && host(*last) < end;
         ++last) {
      end = std::max(end, host(*last) + (*last)->size);
    }
    // Numbered by argument, so that addresses are the same on every run. Window 0 is for null.
    const std::uint64_t window = *std::min_element(first, last) - regions.data() + 1;
    if (window >= kWindowsPerArea) {
      throw ArgumentError(format("a launch may have {} arrays", kWindowsPerArea - 1));
    }
    const std::uintptr_t origin = host(*first) / kKeptAlignment * kKeptAlignment;
    for (; first != last; ++first) {
      (*first)->address = window_middle(Area::arrays, window) + (host(*first) - origin);
    }
  }
}

GlobalMemory::GlobalMemory(const Program& program, const Launch& launch) {
  for (const Region& region : launch.regions) {
    WS_CHECK(area_of(region.address) == Area::arrays && window_of(region.address) != 0);
    add(region);
  }
  const auto add_variables = [&](Area area, const std::vector<StaticVariable>& variables) {
    for (std::size_t i = 0; i < variables.size(); ++i) {
      const StaticVariable& variable = variables[i];
      std::copy(
          variable.initial.begin(), variable.initial.end(),
          add_owned(variable.name, window_middle(area, i), variable.bytes, area == Area::globals));
    }
  };
  add_variables(Area::globals, program.global_variables);
  add_variables(Area::constants, program.constant_variables);
  add_owned("the grid barrier", kGridWorkspace, 2 * sizeof(std::uint32_t), true);

  if (program.parameters.empty()) return;
  const Extent& last = program.parameters.back();
  std::byte* parameters = add_owned("the kernel's parameters", window_middle(Area::parameters, 0),
                                    last.offset + last.bytes, false);
  for (std::size_t i = 0; i < program.parameters.size(); ++i) {
    std::copy(launch.arguments[i].begin(), launch.arguments[i].end(),
              parameters + program.parameters[i].offset);
  }
}

void GlobalMemory::add(const Region& region) {
  std::vector<Window>& windows = areas_[static_cast<std::size_t>(area_of(region.address))];
  if (windows.size() <= window_of(region.address)) windows.resize(window_of(region.address) + 1);
  Window& window = windows[window_of(region.address)];
  window.regions.push_back(region);
  window.start = window_middle(area_of(region.address), window_of(region.address));
  window.writable |= region.writable;
}

std::byte* GlobalMemory::add_owned(const std::string& name, std::uint64_t address, std::size_t size,
                                   bool writable) {
  std::byte* data = owned_.emplace_back(size).data();
  add({name, data, size, writable, address});
  return data;
}

}  // namespace ws::emulator
