// Sets of bytes of the host's memory, a page at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>

namespace ws::emulator {

// Bytes of host memory, within one aligned page.
struct PageBytes {
  static constexpr uintptr_t kBytes = 4096;
  static constexpr uintptr_t kLineBytes = 64;
  static constexpr size_t kLines = kBytes / kLineBytes;

  // A bit for each byte of the page.
  std::array<uint64_t, kLines> bits{};

  // Calls `visit(line, bits)` for each line that holds some of these bytes.
  template <class Visit>
  static void for_lines(uintptr_t offset, uintptr_t size, const Visit& visit) {
    for (uintptr_t at = offset, end = at + size; at < end;) {
      uintptr_t count = std::min(end - at, kLineBytes - at % kLineBytes);
      visit(at / kLineBytes, ~uint64_t{0} >> (kLineBytes - count) << at % kLineBytes);
      at += count;
    }
  }

  void mark(uintptr_t offset, uintptr_t size) {
    for_lines(offset, size, [this](size_t line, uint64_t bytes) { bits[line] |= bytes; });
  }
  bool has(uintptr_t offset) const {
    return (bits[offset / kLineBytes] >> offset % kLineBytes & 1U) != 0;
  }
  bool has_any(uintptr_t offset, uintptr_t size) const {
    uint64_t found = 0;
    for_lines(offset, size, [&](size_t line, uint64_t bytes) { found |= bits[line] & bytes; });
    return found != 0;
  }
};

// Calls `visit(page, offset, part)` for the part of `bytes` in each page.
template <class Visit>
void for_pages(std::span<const std::byte> bytes, const Visit& visit) {
  while (!bytes.empty()) {
    auto host = reinterpret_cast<uintptr_t>(bytes.data());
    uintptr_t offset = host % PageBytes::kBytes;
    size_t count = std::min(bytes.size(), PageBytes::kBytes - offset);
    visit(host - offset, offset, bytes.first(count));
    bytes = bytes.subspan(count);
  }
}

// A record for each page, by its address. The pages used last are found without hashing.
template <class Record>
class PageMap {
 public:
  Record& operator[](uintptr_t page) {
    auto*& recent = recent_[page / PageBytes::kBytes % recent_.size()];
    if (recent == nullptr || recent->first != page) recent = &*records_.try_emplace(page).first;
    return recent->second;
  }

  const Record* find(uintptr_t page) const {
    auto found = records_.find(page);
    return found == records_.end() ? nullptr : &found->second;
  }

  auto begin() const { return records_.begin(); }
  auto end() const { return records_.end(); }

 private:
  std::unordered_map<uintptr_t, Record> records_;
  // A prime, so that the rows of a matrix do not all fall on one entry.
  std::array<std::pair<const uintptr_t, Record>*, 127> recent_{};
};

}  // namespace ws::emulator
