// Keeps threads that run different clusters off each other's bytes of global memory.
#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "emulator/host_pages.h"

namespace ws::emulator {

// Thrown in a thread when the clusters cannot run apart, and must run in order.
struct NeedsOrder : std::exception {};

// The bytes that each thread has claimed.
class Claims {
 public:
  // Those of one thread.
  class Share;

  Share& add_share();

 private:
  struct Page;

  struct OwnPage {
    struct Line {
      uint64_t written = 0;
      uint64_t read = 0;
    };

    Page* page = nullptr;
    const OwnPage* next = nullptr;
    // Only their own thread changes them, and it holds the page's mutex when it does.
    std::array<Line, PageBytes::kLines> lines;
  };

  struct Page {
    std::mutex mutex;
    const OwnPage* claimants = nullptr;
  };

  void enter(uintptr_t address, OwnPage& own);

  std::mutex mutex_;
  PageMap<Page> pages_;
  std::vector<std::unique_ptr<Share>> shares_;
};

class Claims::Share {
 public:
  explicit Share(Claims& all) : all_(&all) {}

  // Must precede the access. Throws `NeedsOrder` if another thread has claimed one of the bytes,
  // unless both only read it.
  void claim(std::span<const std::byte> bytes, bool writes);

 private:
  Claims* all_;
  PageMap<OwnPage> pages_;
};

}  // namespace ws::emulator
