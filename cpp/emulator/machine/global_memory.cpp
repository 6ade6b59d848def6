#include "emulator/machine/global_memory.h"

#include <algorithm>
#include <cstring>

#include "support/error.h"

namespace ws::emulator {

GlobalMemory::GlobalMemory(const Launch& launch, Tracking& tracking, Claims* claims)
    : tracking_(&tracking),
      claims_(claims == nullptr ? nullptr : &claims->add_share()),
      may_undo_(launch.check || claims != nullptr) {
  for (const Region& region : launch.regions) {
    Area area = area_of(region.address);
    uint64_t index = window_of(region.address);
    WS_CHECK(size_t(area) < areas_.size() && (area != Area::arrays || index != 0));
    std::vector<Window>& windows = areas_[size_t(area)];
    if (windows.size() <= index) windows.resize(index + 1);
    Window& window = windows[index];
    window.regions.push_back(region);
    window.start = window_middle(area, index);
    window.writable |= region.writable;
    window.number = &region - launch.regions.data();
    has_scratch_ |= region.has_value != nullptr;
  }
}

void GlobalMemory::before_write(uint64_t address, std::span<const std::byte> bytes) {
  for_pages(bytes, [&](uintptr_t host, uintptr_t offset, std::span<const std::byte> part) {
    ChangedPage& page = changed_[host];
    if (may_undo_) {
      if (page.before == nullptr) {
        page.before = std::make_unique_for_overwrite<std::array<std::byte, PageBytes::kBytes>>();
      }
      std::byte* before = page.before->data() + offset;
      if (!page.bytes.has_any(offset, part.size())) {
        std::memcpy(before, part.data(), part.size());
      } else {
        admit(*window_at(address), Tracking::Use::tracked);
        for (uintptr_t i = 0; i < part.size(); ++i) {
          if (!page.bytes.has(offset + i)) before[i] = part[i];
        }
      }
    }
    page.bytes.mark(offset, part.size());
  });
}

void GlobalMemory::note_late_read(std::span<const std::byte> bytes) {
  for_pages(bytes, [&](uintptr_t host, uintptr_t offset, std::span<const std::byte> part) {
    read_late_[host].mark(offset, part.size());
  });
}

void GlobalMemory::undo_writes() {
  for (const auto& [host, page] : changed_) {
    for (uintptr_t i = 0; i < PageBytes::kBytes; ++i) {
      if (page.bytes.has(i)) *reinterpret_cast<std::byte*>(host + i) = (*page.before)[i];
    }
  }
}

void GlobalMemory::remember_accesses(const Launch& launch) {
  for (const Region& region : launch.regions) {
    if (region.has_value == nullptr) continue;
    for (const auto& [host, page] : changed_) {
      uintptr_t first = host - reinterpret_cast<uintptr_t>(region.data);
      if (first + PageBytes::kBytes > region.size + PageBytes::kBytes) continue;
      for (uintptr_t i = 0; i < PageBytes::kBytes; ++i) {
        if (first + i < region.size && page.bytes.has(i)) (*region.has_value)[first + i] = true;
      }
    }
  }
  if (launch.history == nullptr) return;
  launch.history->add(std::move(writes_), std::move(late_reads_));
}

void GlobalMemory::finish() {
  for (std::vector<Window>& windows : areas_) {
    for (Window& window : windows) window.shadow = Shadow();
  }
  for (const auto& [host, page] : changed_) writes_.add(host, page.bytes);
  for (const auto& [host, bytes] : read_late_) late_reads_.add(host, bytes);
}

bool GlobalMemory::has_unwritten(uint64_t address, uint64_t size) {
  const Region& region = window_at(address)->regions.front();
  bool found = false;
  for_pages({region.data + (address - region.address), size},
            [&](uintptr_t host, uintptr_t offset, std::span<const std::byte> part) {
              const ChangedPage* page = changed_.find(host);
              for (uintptr_t i = 0; i < part.size() && !found; ++i) {
                found = !(*region.has_value)[&part[i] - region.data] &&
                        (page == nullptr || !page->bytes.has(offset + i));
              }
            });
  return found;
}

void GlobalMemory::discard(uint64_t line, const Access& by) {
  discarded_[line] = {~std::bitset<kLineBytes>(), by};
}

void GlobalMemory::undiscard(uint64_t address, uint64_t size) {
  for (uint64_t end = address + size; address < end; ++address) {
    auto line = discarded_.find(address - address % kLineBytes);
    if (line != discarded_.end() && line->second.bytes.reset(address % kLineBytes).none()) {
      discarded_.erase(line);
    }
  }
}

const Access* GlobalMemory::discarded_by(uint64_t address) const {
  auto line = discarded_.find(address - address % kLineBytes);
  bool is_discarded = line != discarded_.end() && line->second.bytes[address % kLineBytes];
  return is_discarded ? &line->second.by : nullptr;
}

}  // namespace ws::emulator
