#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "emulator/check/shadow.h"

namespace ws::emulator {

// For each cell of a page, the accesses with the same flags since its last ordinary write.
class History {
 public:
  History(const Access& access, size_t cells) : sort_{.flags = access.flags}, latest_(cells) {}

  // An access with nothing but the flags.
  const Access& sort() const { return sort_; }
  bool empty() const { return cells_in_use_ == 0; }
  bool has(uint32_t cell) const { return latest_[cell].lanes != 0; }
  bool is_full(uint32_t cell) const {
    return !earlier_.empty() && earlier_[cell].size == kMaxRecords;
  }

  // Tests the newest first.
  template <class Test>
  [[gnu::always_inline]] bool any_of(uint32_t cell, const Test& test) const {
    if (!has(cell)) return false;
    if (test(latest_[cell])) return true;
    if (earlier_.empty()) return false;
    for (uint32_t at = earlier_[cell].first; at != kNone; at = records_[at].next) {
      if (test(records_[at].access)) return true;
    }
    return false;
  }

  // `access` is that of `observer`, or that of one of its lanes.
  [[gnu::always_inline]] void add(uint32_t cell, Access access, const Observer& observer) {
    Access& latest = latest_[cell];
    bool is_same_actor = latest.actor == access.actor;
    if (!has(cell)) {
      latest = access;
      ++cells_in_use_;
    } else if (is_same_actor && (latest.lanes & ~access.lanes) == 0) {
      latest = access;
    } else if (is_same_actor && latest.time == access.time && latest.pc == access.pc) {
      latest.lanes |= access.lanes;
    } else if (is_same_actor || observer.is_in_own_block(latest)) {
      set_aside(cell, latest);
      latest = access;
    } else {
      add_after_another_block(cell, access, observer);
    }
  }

  void clear(uint32_t cell) {
    if (!has(cell)) return;
    latest_[cell].lanes = 0;
    --cells_in_use_;
    if (!earlier_.empty() && earlier_[cell].size != 0) drop_earlier(cell);
  }

  // The same for a row of 32 cells, each with its own lane of `access`. To be cleared, a row must
  // have lone records.
  void add_row(uint32_t first, Access access, const Observer& observer);
  void clear_row(uint32_t first);
  // The records of such a row, or null if some cell may have more than one.
  const Access* lone_records(uint32_t first) const {
    return records_in_use_ == 0 ? &latest_[first] : nullptr;
  }

  void split_cells(int parts);

 private:
  // Half of these may be waiting to be dropped, so a cell is sure to remember the other half.
  static constexpr size_t kMaxRecords = 2 * Shadow::kSureRecords;
  static constexpr uint16_t kFewRecords = 16;
  static constexpr uint32_t kNone = ~uint32_t{0};

  // The cells' lists share one array, since most are short and last only until the next write.
  struct Record {
    Access access;
    uint32_t next;
  };
  struct List {
    uint32_t first = kNone;
    uint16_t size = 0;
    // At this size, the records that others make needless are dropped.
    uint16_t pruned_at = kFewRecords;
  };

  void add_after_another_block(uint32_t cell, Access access, const Observer& observer);
  [[gnu::always_inline]] void set_aside(uint32_t cell, Access access) {
    if (earlier_.empty()) make_lists();
    List& list = earlier_[cell];
    if (list.size == kMaxRecords) return;
    push(list, access);
    if (list.size == list.pruned_at) prune(cell);
  }
  [[gnu::always_inline]] void push(List& list, Access access) {
    if (free_ == kNone && records_in_use_ == records_.size()) records_.resize(2 * records_.size());
    uint32_t at = free_ == kNone ? records_in_use_ : std::exchange(free_, records_[free_].next);
    records_[at].access = access;
    records_[at].next = std::exchange(list.first, at);
    ++list.size;
    ++records_in_use_;
  }
  void make_lists();
  void prune(uint32_t cell);
  void drop_earlier(uint32_t cell);
  // The oldest first.
  std::vector<Access> accesses_of(const List& list) const;

  Access sort_;
  RecycledVector<Access> latest_;
  uint32_t cells_in_use_ = 0;
  // Empty until some cell needs it.
  RecycledVector<List> earlier_;
  RecycledVector<Record> records_;
  // The first record that has been used and is free again.
  uint32_t free_ = kNone;
  uint32_t records_in_use_ = 0;
};

// Gives each of 32 records its own lane of `access`.
inline void fill_row(Access* row, Access access) {
  access.lanes = 1;
  for (int lane = 0; lane < kWarpSize; ++lane, access.lanes *= 2) row[lane] = access;
}

template <class Item>
void repeat_each(RecycledVector<Item>& items, int times) {
  RecycledVector<Item> repeated(items.size() * times);
  auto to = repeated.begin();
  for (const Item& item : items) to = std::fill_n(to, times, item);
  items = std::move(repeated);
}

}  // namespace ws::emulator
