#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "emulator/addresses.h"
#include "emulator/check/shadow.h"
#include "emulator/check/tracking.h"
#include "emulator/launch.h"
#include "emulator/launch_history.h"
#include "emulator/machine/claims.h"

namespace ws::emulator {

// A launch's regions, and what one machine has done to them.
class GlobalMemory {
 public:
  // Regions that overlap on the host, and so share one shadow.
  struct Window {
    std::vector<Region> regions;
    uint64_t start = 0;
    Shadow shadow;
    // Nothing can race on memory that nothing can write.
    bool writable = false;
    // What `Tracking` knows it as.
    size_t number = 0;

    // A region that holds all of these bytes, writable if there is such a one; or null.
    const Region* holding(uint64_t address, uint64_t size) const {
      const Region* found = nullptr;
      for (const Region& region : regions) {
        uint64_t offset = address - region.address;
        if (offset > region.size || size > region.size - offset) continue;
        if (region.writable) return &region;
        found = &region;
      }
      return found;
    }
  };

  // `claims` is null unless other threads run the same launch.
  GlobalMemory(const Launch& launch, Tracking& tracking, Claims* claims);

  // Null if the address is near no memory.
  Window* window_at(uint64_t address) {
    auto area = size_t(area_of(address));
    if (area >= areas_.size() || window_of(address) >= areas_[area].size()) return nullptr;
    Window& window = areas_[area][window_of(address)];
    return window.regions.empty() ? nullptr : &window;
  }

  // Must precede every access. Gives the shadow, or null where no race is possible.
  Shadow* admit(Window& window, Tracking::Use use) {
    return window.writable && tracking_->admit(window.number, use) ? &window.shadow : nullptr;
  }
  // Must precede every write, and every read that has a shadow.
  void claim(std::span<const std::byte> bytes, bool writes) {
    if (claims_ != nullptr) claims_->claim(bytes, writes);
  }
  // Makes further claims as if for another thread.
  void claim_as(Claims::Share& share) { claims_ = &share; }
  // Must precede every write, once.
  void before_write(uint64_t address, std::span<const std::byte> bytes);
  // Gives the arrays back what they held before the launch.
  void undo_writes();
  // A read of an array that the next launch may overtake.
  void note_late_read(std::span<const std::byte> bytes);
  // Ends this machine's part in the run: notes what it leaves in memory, and frees the shadows.
  void finish();
  // Once the run has been finished, and is to stand.
  void remember_accesses(const Launch& launch);

  // Whether the address lies in a region whose bytes start with no value.
  bool is_scratch(uint64_t address) {
    return has_scratch_ && area_of(address) == Area::arrays &&
           window_at(address)->regions.front().has_value != nullptr;
  }
  // Whether such a region holds a byte among these that nothing has written.
  bool has_unwritten(uint64_t address, uint64_t size);

  // What `discard` takes at once.
  static constexpr uint64_t kLineBytes = 128;
  void discard(uint64_t line, const Access& by);
  void undiscard(uint64_t address, uint64_t size);
  bool has_discarded() const { return !discarded_.empty(); }
  // Null unless the byte has been discarded, and not written since.
  const Access* discarded_by(uint64_t address) const;

 private:
  struct ChangedPage {
    PageBytes bytes;
    // Of the written bytes; null if the launch will not be undone.
    std::unique_ptr<std::array<std::byte, PageBytes::kBytes>> before;
  };

  struct DiscardedLine {
    std::bitset<kLineBytes> bytes;
    Access by;
  };

  std::array<std::vector<Window>, size_t(Area::parameters) + 1> areas_;
  Tracking* tracking_;
  Claims::Share* claims_;
  bool may_undo_;
  bool has_scratch_ = false;
  PageMap<ChangedPage> changed_;
  PageMap<PageBytes> read_late_;
  Footprint writes_;
  Footprint late_reads_;
  std::unordered_map<uint64_t, DiscardedLine> discarded_;
};

}  // namespace ws::emulator
