// Keeps threads that run different clusters off each other's bytes of global memory.
#pragma once

#include <cstddef>
#include <mutex>
#include <span>

#include "emulator/host_pages.h"

namespace ws::emulator {

// Thrown in a thread when the clusters cannot run apart, and must run in order.
struct NeedsOrder {};

// The bytes that any thread has claimed.
class Claims {
 public:
  struct Page {
    std::mutex mutex;
    PageBytes written;
    PageBytes read;
    PageBytes read_by_several;
  };

  Page& page_at(uintptr_t address);

 private:
  std::mutex mutex_;
  PageMap<Page> pages_;
};

// One thread's claims.
class Claimant {
 public:
  explicit Claimant(Claims& all) : all_(&all) {}

  // Must precede the access. Throws `NeedsOrder` if another thread has claimed one of the bytes,
  // unless both only read it.
  void claim(std::span<const std::byte> bytes, bool writes);

 private:
  struct Page {
    Claims::Page* all = nullptr;
    PageBytes written;
    PageBytes read;
  };

  Claims* all_;
  PageMap<Page> pages_;
};

}  // namespace ws::emulator
