#include "emulator/machine/claims.h"

namespace ws::emulator {

Claims::Page& Claims::page_at(uintptr_t address) {
  const std::scoped_lock lock(mutex_);
  return pages_[address];
}

void Claimant::claim(std::span<const std::byte> bytes, bool writes) {
  for_pages(bytes, [&](uintptr_t host, uintptr_t offset, std::span<const std::byte> part) {
    Page& own = pages_[host];
    if (own.all == nullptr) own.all = &all_->page_at(host);
    Claims::Page& all = *own.all;
    std::unique_lock lock(all.mutex, std::defer_lock);
    PageBytes::for_lines(offset, part.size(), [&](size_t line, uint64_t wanted) {
      uint64_t& own_reads = own.read.bits[line];
      wanted &= ~own.written.bits[line] & (writes ? ~uint64_t{0} : ~own_reads);
      if (wanted == 0) return;
      if (!lock) lock.lock();
      uint64_t& reads = all.read.bits[line];
      uint64_t taken = all.written.bits[line];
      if (writes) taken |= all.read_by_several.bits[line] | (reads & ~own_reads);
      if ((wanted & taken) != 0) throw NeedsOrder();
      if (writes) {
        all.written.bits[line] |= wanted;
        own.written.bits[line] |= wanted;
      } else {
        all.read_by_several.bits[line] |= reads & wanted;
        reads |= wanted;
        own_reads |= wanted;
      }
    });
  });
}

}  // namespace ws::emulator
