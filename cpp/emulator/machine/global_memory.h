#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "emulator/addresses.h"
#include "emulator/check/shadow.h"
#include "emulator/launch.h"

namespace ws::emulator {

/// A launch's arrays and parameters, and the module's variables.
class GlobalMemory {
 public:
  /// Regions that overlap on the host, and so share one shadow.
  struct Window {
    std::vector<Region> regions;
    std::uint64_t start = 0;
    Shadow shadow{Shadow::Memory::global};
    /// Nothing can race on memory that nothing can write.
    bool writable = false;

    /// A region that holds all of these bytes, writable if there is such a one; or null.
    [[nodiscard]] const Region* holding(std::uint64_t address, std::uint64_t size) const {
      const Region* found = nullptr;
      for (const Region& region : regions) {
        const std::uint64_t offset = address - region.address;
        if (offset > region.size || size > region.size - offset) continue;
        if (region.writable) return &region;
        found = &region;
      }
      return found;
    }
  };

  GlobalMemory(const Program& program, const Launch& launch);

  /// Null if the address is near no memory.
  Window* window_at(std::uint64_t address) {
    const auto area = static_cast<std::size_t>(area_of(address));
    if (area >= areas_.size() || window_of(address) >= areas_[area].size()) return nullptr;
    Window& window = areas_[area][window_of(address)];
    return window.regions.empty() ? nullptr : &window;
  }

 private:
  void add(const Region& region);
  std::byte* add_owned(const std::string& name, std::uint64_t address, std::size_t size,
                       bool writable);

  std::array<std::vector<Window>, static_cast<std::size_t>(Area::parameters) + 1> areas_;
  std::deque<std::vector<std::byte>> owned_;
};

}  // namespace ws::emulator
