#include "emulator/launch_history.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ws::emulator {
namespace {

uint32_t checksum(uintptr_t line, uint64_t bytes) {
  std::array<uint8_t, PageBytes::kLineBytes> marked{};
  const auto* data = reinterpret_cast<const uint8_t*>(line);
  if (bytes == ~uint64_t{0}) {
    std::memcpy(marked.data(), data, marked.size());
  } else {
    for (; bytes != 0; bytes &= bytes - 1) {
      marked[std::countr_zero(bytes)] = data[std::countr_zero(bytes)];
    }
  }
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  uint64_t hash = 0, factor = kOdd;
  for (uint64_t word : std::bit_cast<std::array<uint64_t, marked.size() / 8>>(marked)) {
    hash += (word ^ word >> 32) * factor;
    factor += 2 * kOdd;
  }
  return hash >> 32;
}

}  // namespace

void LaunchHistory::begin_launch() {
  constexpr uint64_t kLaunchesKept = 16;
  ++launches_;
  std::erase_if(entries_,
                [&](const Entry& entry) { return entry.launch + kLaunchesKept <= launches_; });
}

void Footprint::add(uintptr_t page, const PageBytes& bytes) {
  Record& record = pages_[page];
  record.bytes = bytes;
  for (size_t line = 0; line < PageBytes::kLines; ++line) {
    if (bytes.bits[line] == 0) continue;
    record.checksums[line] = checksum(page + line * PageBytes::kLineBytes, bytes.bits[line]);
  }
}

void Footprint::add_intact(std::span<const std::byte> memory, PageMap<PageBytes>& found) const {
  auto start = reinterpret_cast<uintptr_t>(memory.data());
  uintptr_t end = start + memory.size();
  for (auto entry = pages_.lower_bound(start - start % PageBytes::kBytes);
       entry != pages_.end() && entry->first < end; ++entry) {
    const auto& [page, record] = *entry;
    for (size_t line = 0; line < PageBytes::kLines; ++line) {
      uintptr_t at = page + line * PageBytes::kLineBytes;
      uint64_t bytes = record.bytes.bits[line];
      bool is_inside =
          at + std::countr_zero(bytes) >= start && at + unsigned(std::bit_width(bytes)) <= end;
      if (bytes != 0 && is_inside && checksum(at, bytes) == record.checksums[line]) {
        found[page].bits[line] |= bytes;
      }
    }
  }
}

void EarlierAccesses::recall(const LaunchHistory& history, std::span<const std::byte> array) {
  for (const LaunchHistory::Entry& entry : history.entries()) {
    entry.writes.add_intact(array, writes_);
    entry.late_reads.add_intact(array, late_reads_);
  }
}

bool EarlierAccesses::has_any(const PageMap<PageBytes>& pages, std::span<const std::byte> bytes) {
  bool found = false;
  for_pages(bytes, [&](uintptr_t host, uintptr_t offset, std::span<const std::byte> part) {
    const PageBytes* page = pages.find(host);
    found = found || (page != nullptr && page->has_any(offset, part.size()));
  });
  return found;
}

}  // namespace ws::emulator
