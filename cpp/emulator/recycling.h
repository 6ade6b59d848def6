// Memory for what every block and warp allocates anew.
//
// One block frees what the next asks for, in the same sizes. Most are too large for malloc's own
// quick lists, which would cost a short kernel a quarter of its time.
#pragma once

#include <cstddef>
#include <vector>

namespace ws::emulator {

// While one of these lives, its thread keeps the memory that it frees, up to a limit.
class RecyclingScope {
 public:
  RecyclingScope();
  RecyclingScope(const RecyclingScope&) = delete;
  RecyclingScope& operator=(const RecyclingScope&) = delete;
  ~RecyclingScope();

  // These work without a scope too, and memory may be freed by another thread.
  static void* allocate(size_t bytes);
  static void free(void* memory, size_t bytes);

 private:
  // The first free block of each size. Each holds a pointer to the next.
  std::vector<void*> lists_;
  size_t kept_bytes_ = 0;
  RecyclingScope* outer_;
};

template <class Item>
struct RecyclingAllocator {
  using value_type = Item;

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}

  Item* allocate(size_t count) {
    return static_cast<Item*>(RecyclingScope::allocate(count * sizeof(Item)));
  }
  void deallocate(Item* items, size_t count) {
    RecyclingScope::free(static_cast<void*>(items), count * sizeof(Item));
  }
  bool operator==(const RecyclingAllocator&) const = default;
};

template <class Item>
using RecycledVector = std::vector<Item, RecyclingAllocator<Item>>;

// A base for classes that `new` should place in recycled memory.
struct Recycled {
  static void* operator new(size_t bytes) { return RecyclingScope::allocate(bytes); }
  static void operator delete(void* memory, size_t bytes) { RecyclingScope::free(memory, bytes); }
};

}  // namespace ws::emulator
