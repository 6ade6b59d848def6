#include "emulator/machine/claims.h"

#include <utility>

namespace ws::emulator {

Claims::Share& Claims::add_share() {
  const std::scoped_lock lock(mutex_);
  return *shares_.emplace_back(std::make_unique<Share>(*this));
}

void Claims::enter(uintptr_t address, OwnPage& own) {
  const std::scoped_lock lock(mutex_);
  own.page = &pages_[address];
  const std::scoped_lock page_lock(own.page->mutex);
  own.next = std::exchange(own.page->claimants, &own);
}

void Claims::Share::claim(std::span<const std::byte> bytes, bool writes) {
  for_pages(bytes, [&](uintptr_t host, uintptr_t offset, std::span<const std::byte> part) {
    OwnPage& own = pages_[host];
    if (own.page == nullptr) all_->enter(host, own);
    std::unique_lock lock(own.page->mutex, std::defer_lock);
    PageBytes::for_lines(offset, part.size(), [&](size_t index, uint64_t wanted) {
      OwnPage::Line& line = own.lines[index];
      if ((wanted & ~(line.written | (writes ? 0 : line.read))) == 0) return;
      if (!lock) lock.lock();
      for (const OwnPage* other = own.page->claimants; other != nullptr; other = other->next) {
        const OwnPage::Line& theirs = other->lines[index];
        if (other != &own && (wanted & (theirs.written | (writes ? theirs.read : 0))) != 0) {
          throw NeedsOrder();
        }
      }
      (writes ? line.written : line.read) |= wanted;
    });
  });
}

}  // namespace ws::emulator
