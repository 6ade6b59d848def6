#include "emulator/recycling.h"

#include <new>
#include <utility>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WS_SANITIZES_ADDRESSES
#endif
#endif

namespace ws::emulator {
namespace {

// AddressSanitizer must see each block's true size and end.
#if defined(__SANITIZE_ADDRESS__) || defined(WS_SANITIZES_ADDRESSES)
constexpr size_t kLargestRecycled = 0;
#else
constexpr size_t kLargestRecycled = 64 << 10;
#endif
constexpr size_t kRecycledUnit = 32;
constexpr size_t kMaxKeptBytes = 16 << 20;

thread_local RecyclingScope* innermost_scope = nullptr;

size_t units_in(size_t bytes) { return bytes / kRecycledUnit + 1; }
void*& next_block(void* block) { return *static_cast<void**>(block); }

}  // namespace

RecyclingScope::RecyclingScope()
    : lists_(units_in(kLargestRecycled) + 1), outer_(std::exchange(innermost_scope, this)) {}

RecyclingScope::~RecyclingScope() {
  innermost_scope = outer_;
  for (void* block : lists_) {
    while (block != nullptr) ::operator delete(std::exchange(block, next_block(block)));
  }
}

void* RecyclingScope::allocate(size_t bytes) {
  if (bytes >= kLargestRecycled) return ::operator new(bytes);
  size_t units = units_in(bytes);
  RecyclingScope* scope = innermost_scope;
  if (scope == nullptr || scope->lists_[units] == nullptr) {
    return ::operator new(units * kRecycledUnit);
  }
  scope->kept_bytes_ -= units * kRecycledUnit;
  return std::exchange(scope->lists_[units], next_block(scope->lists_[units]));
}

void RecyclingScope::free(void* memory, size_t bytes) {
  RecyclingScope* scope = innermost_scope;
  if (bytes >= kLargestRecycled || scope == nullptr || scope->kept_bytes_ > kMaxKeptBytes) {
    return ::operator delete(memory);
  }
  scope->kept_bytes_ += units_in(bytes) * kRecycledUnit;
  next_block(memory) = std::exchange(scope->lists_[units_in(bytes)], memory);
}

}  // namespace ws::emulator
