#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "emulator/check/ordering.h"

namespace ws::emulator {

// One access to memory, or the same access by several lanes.
struct Access {
  enum Flag : uint16_t {
    writes = 1,
    reads = 2,
    // Volatile, relaxed or atomic: two such accesses do not race, within their scope.
    strong = 4,
    block_scope = 8,
    cluster_scope = 16,
    // A volatile store, or a volatile load that is not of a flag. Two such do race, since the
    // value that is loaded depends on the schedule.
    volatile_data = 32,
    asynchronous = 64,
    async_proxy = 128,
    // A store of the value that an unordered store by the same block had just put there.
    repeat = 256,
  };

  static constexpr uint32_t kMaxPc = (1 << 23) - 1;

  Actor actor = 0;
  LaneMask lanes = 0;
  Time time = 0;
  uint32_t pc : 23 = 0;
  uint32_t flags : 9 = 0;

  bool is(Flag flag) const { return (flags & flag) != 0; }
};

// What is wrong between an access and an earlier one, in one cell of memory.
struct Conflict {
  enum class Kind : uint8_t {
    unordered,
    // The rest are ordered. These two lack a proxy fence after a generic write, and after a load.
    unfenced_write,
    unfenced_load,
    // The write is not among `Observer::visible_writes`.
    stale,
  };

  Kind kind = Kind::unordered;
  uint64_t offset = 0;
  uint32_t size = 0;
  // The earlier access, narrowed to the lanes at fault.
  Access other;
  // The cell holds the address that a `tcgen05.alloc` wrote.
  bool holds_allocation = false;
};

class ConflictListener {
 public:
  virtual ~ConflictListener() = default;

  // Returns false if the conflict does no harm, so that others of its sort must be looked for.
  virtual bool hear(const Conflict& conflict) = 0;
};

// An access being made, with what its maker knows.
class Observer {
 public:
  Access access;
  // As `WarpOrdering::synchronized_until`; 0 for an asynchronous unit.
  Time synchronized_until = 0;
  // Actors are numbered block by block, and so cluster by cluster.
  Actor actors_per_block = 1;
  Actor actors_per_cluster = 1;
  // For shared memory, the number of the block that has it.
  std::optional<Actor> owner;
  // For a read through a cache that is not coherent: the only writes that it is sure to see.
  const VectorClock* visible_writes = nullptr;
  // For each cluster, whether it has ended and released nothing to the others. May be null.
  const std::vector<bool>* silent_clusters = nullptr;
  // For an atomic: whatever follows it also follows the atomics of other blocks that it has read.
  bool observes_atomics = false;
  // Set by `Shadow::touch` if a cell had had more accesses than it could remember.
  bool checked_in_part = false;

  void know(const VectorClocks& clocks) {
    if (clocks_ != &clocks) forget();
    clocks_ = &clocks;
  }
  // Must be called if the knowledge changes.
  void forget() { cached_actor_.reset(); }
  const VectorClocks& clocks() const { return *clocks_; }

  // The lanes of `earlier` that are not known to have happened before.
  LaneMask unordered_lanes(const Access& earlier);
  // Whether both are strong, each in the other's scope, so that they need no order.
  bool is_atomic_with(const Access& other) const;
  bool is_in_own_block(const Access& other) const {
    return other.actor / actors_per_block == access.actor / actors_per_block;
  }
  // Whether nothing from now on can be ordered after `earlier`.
  bool can_never_follow(const Access& earlier) const;

 private:
  LaneMask lanes_outside_restricted_order(const Access& earlier, LaneMask lanes) const;

  const VectorClocks* clocks_ = nullptr;
  // Neighbouring bytes were mostly last touched by the same actor.
  std::optional<Actor> cached_actor_;
  const LaneTimes* cached_times_ = nullptr;
};

// Who last wrote each byte of one memory, and who has touched it since.
//
// A page is tracked in cells as wide as its narrowest access, 16 bytes at most. A record is
// dropped only where another that is kept would show every race that it would.
class Shadow {
 public:
  // How many accesses of one sort a cell is sure to remember: more than a GPU has warps.
  static constexpr size_t kSureRecords = 1 << 14;
  static constexpr uint32_t kWidestCell = 16;

  Shadow();
  Shadow(Shadow&&) noexcept;
  Shadow& operator=(Shadow&&) noexcept;
  ~Shadow();

  // Checks and records an access. `same_value` says that a store changes nothing, and so may
  // repeat an unordered one of its block.
  void touch(Observer& observer, uint64_t offset, uint64_t size, ConflictListener& listener,
             bool same_value = false);
  // The same for an ordinary read or write by each of `lanes` in turn, aligned and at its address
  // plus `shift`. It stops at the first that may have a conflict, and gives the lanes before that.
  LaneMask touch_together(const Observer& observer, const LaneAddresses& addresses, uint64_t shift,
                          LaneMask lanes, uint64_t size);

 private:
  struct Page;
  class Cell;

  Page& add_page(uint64_t number);
  // With cells no wider than `cell_bits` says.
  Page& page_at(uint64_t offset, int cell_bits);
  template <bool Writes>
  LaneMask touch_each(const Observer& observer, const LaneAddresses& addresses, uint64_t shift,
                      LaneMask lanes, uint64_t size);

  // Two levels, so that a huge array costs only where it is touched.
  std::vector<std::vector<std::unique_ptr<Page>>> pages_;
};

}  // namespace ws::emulator
