#include "emulator/check/shadow.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "emulator/check/history.h"

namespace ws::emulator {
namespace {

constexpr int kPageBits = 10;
constexpr uint32_t kPageBytes = 1 << kPageBits;
constexpr uint64_t kPagesPerTable = 256;
constexpr int kWidestCellBits = std::countr_zero(Shadow::kWidestCell);

// Tells quickly whether an ordinary access is ordered after another in the common way.
class CommonOrder {
 public:
  explicit CommonOrder(const Observer& observer) : observer_(observer) { actors_.fill(~Actor{0}); }

  [[gnu::always_inline]] bool holds(const Access& earlier, LaneMask lanes) {
    if (earlier.actor == observer_.access.actor &&
        ((earlier.lanes == lanes && (lanes & (lanes - 1)) == 0) ||
         earlier.time <= observer_.synchronized_until)) {
      return true;
    }
    size_t entry = earlier.actor / kActorsPerWarp % actors_.size();
    if (actors_[entry] != earlier.actor) {
      actors_[entry] = earlier.actor;
      times_[entry] = observer_.clocks().seen.find(earlier.actor);
    }
    const LaneTimes* times = times_[entry];
    if (times == nullptr) return false;
    for (int other : each_lane(earlier.lanes)) {
      if ((*times)[other] < earlier.time) return false;
    }
    return true;
  }

  // The same for 32 records, each against its own lane. It knows only rows that one access made.
  bool holds_for_row(const Access* row) {
    Access all = row[0];
    uint32_t differences = 0, other_lanes = 0, own_lane = 1;
    for (int lane = 0; lane < kWarpSize; ++lane, own_lane *= 2) {
      differences |= (row[lane].actor ^ all.actor) | (row[lane].time ^ all.time);
      other_lanes |= row[lane].lanes ^ own_lane;
      all.lanes |= row[lane].lanes;
    }
    if (all.lanes == 0) return true;
    bool is_own = other_lanes == 0 && all.actor == observer_.access.actor;
    return differences == 0 && (is_own || holds(all, kAllLanes));
  }

 private:
  const Observer& observer_;
  std::array<Actor, 16> actors_;
  std::array<const LaneTimes*, 16> times_;
};

}  // namespace

LaneMask Observer::unordered_lanes(const Access& earlier) {
  LaneMask lanes = earlier.lanes;
  if (earlier.actor == access.actor && !access.is(Access::asynchronous)) {
    lanes &= ~access.lanes;
    if (lanes == 0 || earlier.time <= synchronized_until) return 0;
  }
  if (cached_actor_ != earlier.actor) {
    cached_actor_ = earlier.actor;
    cached_times_ = clocks_->seen.find(earlier.actor);
  }
  lanes = lanes_behind(cached_times_, lanes, earlier.time);
  return lanes == 0 ? 0 : lanes_outside_restricted_order(earlier, lanes);
}

LaneMask Observer::lanes_outside_restricted_order(const Access& earlier, LaneMask lanes) const {
  auto consult = [&](const VectorClock& clock) {
    lanes = clock.lanes_behind(earlier.actor, lanes, earlier.time);
  };
  if (access.is(Access::volatile_data) && earlier.is(Access::volatile_data)) {
    consult(clocks_->signalled);
  }
  if (!owner) return lanes;
  if (!earlier.is(Access::writes)) consult(clocks_->out_of_scope);
  consult(clocks_->shared);
  if (earlier.actor / actors_per_block == *owner) consult(clocks_->own_shared);
  if (earlier.is(Access::asynchronous)) consult(clocks_->executed);
  return lanes;
}

bool Observer::is_atomic_with(const Access& other) const {
  unsigned both = access.flags & other.flags, either = access.flags | other.flags;
  if ((both & Access::strong) == 0) return false;
  if ((both & Access::volatile_data) != 0) return (both & Access::writes) != 0;
  if ((either & Access::block_scope) != 0) return is_in_own_block(other);
  return (either & Access::cluster_scope) == 0 ||
         other.actor / actors_per_cluster == access.actor / actors_per_cluster;
}

bool Observer::can_never_follow(const Access& earlier) const {
  if (silent_clusters == nullptr) return false;
  Actor cluster = earlier.actor / actors_per_cluster;
  return cluster < silent_clusters->size() && (*silent_clusters)[cluster];
}

struct Shadow::Page : Recycled {
  int cell_bits = kWidestCellBits;
  // Each cell's last ordinary write; empty until there is one.
  RecycledVector<Access> writes;
  RecycledVector<History> histories;

  size_t cells() const { return kPageBytes >> cell_bits; }

  History& history_for(const Access& access) {
    for (History& history : histories) {
      if (history.sort().flags == access.flags) return history;
    }
    return histories.emplace_back(access, cells());
  }

  [[gnu::always_inline]] void overwrite(uint32_t cell, Access write) {
    writes[cell] = write;
    bool has_emptied = false;
    for (History& history : histories) {
      history.clear(cell);
      has_emptied |= history.empty();
    }
    if (has_emptied) std::erase_if(histories, std::mem_fn(&History::empty));
  }

  // These two record an ordinary access to the cells `first` to `last`, as long as
  // `order` shows that it has no conflict. To record a cell again does no harm.

  [[gnu::always_inline]] bool try_read(uint32_t first, uint32_t last, Access access,
                                       const Observer& observer, CommonOrder& order,
                                       History& reads) {
    for (uint32_t cell = first; cell < last; ++cell) {
      if (!writes.empty() && writes[cell].lanes != 0 && !order.holds(writes[cell], access.lanes)) {
        return false;
      }
      reads.add(cell, access, observer);
    }
    return true;
  }

  [[gnu::always_inline]] bool try_write(uint32_t first, uint32_t last, Access access,
                                        CommonOrder& order) {
    auto is_unordered = [&order, lanes = access.lanes](const Access& other) {
      return !order.holds(other, lanes);
    };
    for (uint32_t cell = first; cell < last; ++cell) {
      if (writes[cell].lanes != 0 && is_unordered(writes[cell])) return false;
      for (const History& history : histories) {
        if (history.any_of(cell, is_unordered) || history.is_full(cell)) return false;
      }
      overwrite(cell, access);
    }
    return true;
  }

  // And these for a whole warp, with a cell for each lane. They record all or nothing.

  bool try_read_row(uint32_t first, const Observer& observer, CommonOrder& order, History& reads) {
    if (!writes.empty() && !order.holds_for_row(&writes[first])) return false;
    reads.add_row(first, observer.access, observer);
    return true;
  }

  bool try_write_row(uint32_t first, Access access, CommonOrder& order) {
    if (!order.holds_for_row(&writes[first])) return false;
    for (const History& history : histories) {
      const Access* row = history.lone_records(first);
      if (row == nullptr || !order.holds_for_row(row)) return false;
    }
    for (History& history : histories) history.clear_row(first);
    std::erase_if(histories, std::mem_fn(&History::empty));
    fill_row(&writes[first], access);
    return true;
  }

  void narrow_cells(int bits) {
    int parts = 1 << (cell_bits - bits);
    repeat_each(writes, parts);
    for (History& history : histories) history.split_cells(parts);
    cell_bits = bits;
  }
};

// One cell of a page, as one access meets it.
class Shadow::Cell {
 public:
  Cell(Page& page, uint64_t offset, Observer& observer, ConflictListener& listener)
      : page_(page),
        offset_(offset),
        index_(offset % kPageBytes >> page.cell_bits),
        observer_(observer),
        listener_(listener),
        access_(observer.access),
        last_write_(page.writes.empty() || page.writes[index_].lanes == 0 ? nullptr
                                                                          : &page.writes[index_]) {}

  void touch(bool same_value) {
    if (same_value && repeats_last_write()) {
      Observer repeater = observer_;
      repeater.access.flags |= Access::repeat;
      return page_.history_for(repeater.access).add(index_, repeater.access, repeater);
    }
    if (last_write_ != nullptr) check_last_write();
    check_histories();
    if (access_.is(Access::writes) && !access_.is(Access::strong)) {
      if (page_.writes.empty()) page_.writes.resize(page_.cells());
      page_.overwrite(index_, access_);
    } else {
      page_.history_for(access_).add(index_, access_, observer_);
    }
  }

 private:
  // Compilers have several threads store one value to one place, and any order gives that value.
  bool repeats_last_write() {
    if (last_write_ == nullptr || access_.is(Access::strong)) return false;
    const Access& write = *last_write_;
    bool is_async = ((write.flags | access_.flags) & Access::asynchronous) != 0;
    return (!is_async || write.pc == access_.pc) && observer_.is_in_own_block(write) &&
           observer_.unordered_lanes(write) != 0;
  }

  bool follows_a_repeat() const {
    auto is_followed = [&](const Access& repeat) {
      return observer_.unordered_lanes(repeat) != repeat.lanes;
    };
    return std::any_of(page_.histories.begin(), page_.histories.end(), [&](const History& history) {
      return history.sort().is(Access::repeat) && history.any_of(index_, is_followed);
    });
  }

  void check_last_write() {
    LaneMask unordered = observer_.unordered_lanes(*last_write_);
    if (unordered == 0) {
      check_proxies(*last_write_);
    } else if (access_.is(Access::writes) || !follows_a_repeat()) {
      tell(Conflict::Kind::unordered, *last_write_, unordered);
    }
  }

  void check_histories() {
    auto conflicts = [&](const Access& other) {
      if (observer_.is_atomic_with(other)) return false;
      LaneMask unordered = observer_.unordered_lanes(other);
      return unordered == 0 ? check_proxies(other)
                            : tell(Conflict::Kind::unordered, other, unordered);
    };
    for (const History& history : page_.histories) {
      if (!may_conflict(history.sort()) || history.any_of(index_, conflicts)) continue;
      observer_.checked_in_part |= history.is_full(index_);
    }
  }

  bool may_conflict(const Access& sort) const {
    if (!access_.is(Access::writes) && (!sort.is(Access::writes) || sort.is(Access::repeat))) {
      return false;
    }
    bool has_scope =
        ((access_.flags | sort.flags) & (Access::block_scope | Access::cluster_scope)) != 0;
    return has_scope || !observer_.is_atomic_with(sort);
  }

  // For an earlier access that happens before this one.
  bool check_proxies(const Access& other) {
    auto must_follow = [&](const VectorClock& clock, Conflict::Kind kind) {
      LaneMask lanes = clock.lanes_behind(other.actor, other.lanes, other.time);
      return lanes != 0 && tell(kind, other, lanes);
    };
    if (observer_.visible_writes != nullptr) {
      return must_follow(*observer_.visible_writes, Conflict::Kind::stale);
    }
    const VectorClocks& known = observer_.clocks();
    bool crosses_proxies = access_.is(Access::async_proxy) && access_.is(Access::asynchronous) &&
                           !other.is(Access::async_proxy);
    if (other.is(Access::writes)) {
      return crosses_proxies &&
             must_follow(observer_.owner ? known.fenced_shared : known.fenced_global,
                         Conflict::Kind::unfenced_write);
    }
    // An arrival that is out of scope no more waits for a load than the async proxy does.
    bool can_overtake =
        crosses_proxies ||
        (!known.out_of_scope.empty() &&
         known.out_of_scope.lanes_behind(other.actor, other.lanes, other.time) == 0 &&
         !observer_.is_in_own_block(other) &&
         known.seen.lanes_behind(other.actor, other.lanes, other.time) != 0 &&
         known.shared.lanes_behind(other.actor, other.lanes, other.time) != 0);
    return can_overtake && observer_.owner && !other.is(Access::asynchronous) &&
           must_follow(known.fenced_shared, Conflict::Kind::unfenced_load);
  }

  bool tell(Conflict::Kind kind, Access other, LaneMask lanes) {
    other.lanes = lanes;
    bool holds_allocation = last_write_ != nullptr && last_write_->is(Access::async_proxy) &&
                            !last_write_->is(Access::asynchronous);
    return listener_.hear({kind, offset_, 1U << page_.cell_bits, other, holds_allocation});
  }

  Page& page_;
  uint64_t offset_;
  uint32_t index_;
  Observer& observer_;
  ConflictListener& listener_;
  const Access& access_;
  // Null if there has been none.
  const Access* last_write_;
};

Shadow::Shadow() = default;
Shadow::Shadow(Shadow&&) noexcept = default;
Shadow& Shadow::operator=(Shadow&&) noexcept = default;
Shadow::~Shadow() = default;

Shadow::Page& Shadow::add_page(uint64_t number) {
  if (pages_.size() <= number / kPagesPerTable) pages_.resize(number / kPagesPerTable + 1);
  auto& table = pages_[number / kPagesPerTable];
  if (table.size() <= number % kPagesPerTable) table.resize(number % kPagesPerTable + 1);
  return *(table[number % kPagesPerTable] = std::make_unique<Page>());
}

inline Shadow::Page& Shadow::page_at(uint64_t offset, int cell_bits) {
  uint64_t number = offset >> kPageBits, table = number / kPagesPerTable;
  Page* found = table < pages_.size() && number % kPagesPerTable < pages_[table].size()
                    ? pages_[table][number % kPagesPerTable].get()
                    : nullptr;
  Page& page = found != nullptr ? *found : add_page(number);
  if (cell_bits < page.cell_bits) page.narrow_cells(cell_bits);
  return page;
}

template <bool Writes>
[[gnu::noinline]] LaneMask Shadow::touch_each(const Observer& observer,
                                              const LaneAddresses& addresses, uint64_t shift,
                                              LaneMask lanes, uint64_t size) {
  CommonOrder order(observer);
  Access access = observer.access;
  uint64_t number = ~uint64_t{0};
  Page* page = nullptr;
  History* reads = nullptr;
  int cell_bits = 0;
  for (LaneMask left = lanes; left != 0; left &= ~access.lanes) {
    uint64_t offset = addresses[first_lane(left)] + shift;
    access.lanes =
        !Writes && addresses.pattern == LaneAddresses::Pattern::uniform ? left : left & -left;
    if (offset >> kPageBits != number) {
      number = offset >> kPageBits;
      page = &page_at(offset, std::countr_zero(size));
      cell_bits = page->cell_bits;
      if constexpr (Writes) {
        if (page->writes.empty()) page->writes.resize(page->cells());
      } else {
        for (const History& history : page->histories) {
          if (history.sort().is(Access::writes) && !history.sort().is(Access::repeat)) {
            return lanes & ~left;
          }
        }
        reads = &page->history_for(access);
      }
      uint32_t cell = offset % kPageBytes >> cell_bits;
      bool is_row = left == kAllLanes && addresses.pattern == LaneAddresses::Pattern::dense &&
                    size >> cell_bits == 1 && cell + kWarpSize <= page->cells();
      if (is_row && (Writes ? page->try_write_row(cell, access, order)
                            : page->try_read_row(cell, observer, order, *reads))) {
        return lanes;
      }
    }
    uint32_t first = offset % kPageBytes >> cell_bits, last = first + (size >> cell_bits);
    if (Writes ? !page->try_write(first, last, access, order)
               : !page->try_read(first, last, access, observer, order, *reads)) {
      return lanes & ~left;
    }
  }
  return lanes;
}

LaneMask Shadow::touch_together(const Observer& observer, const LaneAddresses& addresses,
                                uint64_t shift, LaneMask lanes, uint64_t size) {
  return observer.access.is(Access::writes)
             ? touch_each<true>(observer, addresses, shift, lanes, size)
             : touch_each<false>(observer, addresses, shift, lanes, size);
}

void Shadow::touch(Observer& observer, uint64_t offset, uint64_t size, ConflictListener& listener,
                   bool same_value) {
  int cell_bits = std::countr_zero(offset | size | kPageBytes);
  for (uint64_t end = offset + size; offset < end;) {
    Page& page = page_at(offset, cell_bits);
    for (uint64_t stop = std::min(end, (offset | (kPageBytes - 1)) + 1); offset < stop;
         offset += 1U << page.cell_bits) {
      Cell(page, offset, observer, listener).touch(same_value);
    }
  }
}

}  // namespace ws::emulator
