// Which bytes of the host's arrays launches have written and read.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "emulator/host_pages.h"

namespace ws::emulator {

// The bytes that a launch, or one thread of it, used in one way.
class Footprint {
 public:
  // Notes what the bytes hold now.
  void add(uintptr_t page, const PageBytes& bytes);

  // Adds the bytes of `memory` that still hold that. Arrays are freed and refilled between
  // launches, so an address alone proves nothing.
  void add_intact(std::span<const std::byte> memory, PageMap<PageBytes>& found) const;

 private:
  struct Record {
    PageBytes bytes;
    // Of the marked bytes of each line.
    std::array<uint32_t, PageBytes::kLines> checksums{};
  };

  std::map<uintptr_t, Record> pages_;
};

// For a dependent launch that touches memory too early: what the launches that may still be running
// wrote, and what they read after they had let the next one start.
class LaunchHistory {
 public:
  struct Entry {
    uint64_t launch;
    Footprint writes;
    Footprint late_reads;
  };

  // Forgets all but the last few.
  void begin_launch();
  void add(Footprint writes, Footprint late_reads) {
    entries_.push_back({launches_, std::move(writes), std::move(late_reads)});
  }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  uint64_t launches_ = 0;
};

// The part of a history that lies in one launch's arrays.
class EarlierAccesses {
 public:
  // Must precede the launch's writes.
  void recall(const LaunchHistory& history, std::span<const std::byte> array);

  bool wrote(std::span<const std::byte> bytes) const { return has_any(writes_, bytes); }
  bool read(std::span<const std::byte> bytes) const { return has_any(late_reads_, bytes); }

 private:
  static bool has_any(const PageMap<PageBytes>& pages, std::span<const std::byte> bytes);

  PageMap<PageBytes> writes_;
  PageMap<PageBytes> late_reads_;
};

}  // namespace ws::emulator
