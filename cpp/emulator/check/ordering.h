// Happens-before, as the PTX memory model builds it from barriers, fences, releases and acquires.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "emulator/check/clock.h"

namespace ws::emulator {

// What happens before a thread or a synchronising operation: a vector clock for each kind of
// order.
struct VectorClocks {
  // What happened before, for every purpose.
  VectorClock seen;

  // Weaker synchronisation orders less, and adds to `seen` only for the purposes given here.

  // What has been executed, as even a relaxed barrier tells. That orders barrier operations, and
  // asynchronous accesses to shared and tensor memory that were waited for, but no thread's data.
  VectorClock executed;
  // Accesses to any shared memory, and accesses by a block to its own (`.sync_restrict`).
  VectorClock shared;
  VectorClock own_shared;
  // What lies behind a `fence.mbarrier_init`.
  VectorClock mbarrier_inits;
  // What a relaxed read would have acquired with a fence. It orders `volatile` data.
  VectorClock signalled;
  // What an mbarrier would have passed between two blocks at a wider scope. It orders loads
  // from shared memory, once they are complete.
  VectorClock out_of_scope;

  // What lies behind a fence that some accesses need on top of happens-before.

  // `fence.proxy.async`, for each state space.
  VectorClock fenced_shared;
  VectorClock fenced_global;
  // The release of `fence.proxy.tensormap`.
  VectorClock fenced_maps;
  // `tcgen05.fence::before_thread_sync`.
  VectorClock fenced_tensor;
  // A fence that releases to the whole device, by this thread or before a barrier by another.
  VectorClock fenced_device;

  // Whether a `griddepcontrol.wait` has returned.
  bool awaited_grids = false;

  void join(const VectorClocks& other);
  bool empty() const;
  // What is left of it after synchronisation that publishes no data.
  VectorClocks as_executed() const;
  // What is left of it after an acquire that is restricted to shared memory.
  VectorClocks as_shared() const;
  // Whether some of these lanes are known to have got as far as `time`.
  bool has_executed(Actor actor, LaneMask lanes, Time time) const;
};

// The scope of a fence or strong access. `.sys` counts as `device`.
enum class MemoryScope : uint8_t { block, cluster, device };
inline constexpr std::array kMemoryScopes{MemoryScope::block, MemoryScope::cluster,
                                          MemoryScope::device};

// What a release offers to its own block, to the rest of its cluster, and to the whole device.
class Offer {
 public:
  Offer() = default;
  // Offers `clocks` as far as `scope`.
  Offer(const VectorClocks& clocks, MemoryScope scope);

  VectorClocks& operator[](MemoryScope scope) { return to_[int(scope)]; }
  const VectorClocks& operator[](MemoryScope scope) const { return to_[int(scope)]; }
  bool empty() const;
  void join(const Offer& other);

 private:
  std::array<VectorClocks, kMemoryScopes.size()> to_;
};

struct Fence {
  enum class Only : uint8_t { everything, shared_memory, mbarrier_inits };

  bool acquires = true;
  bool releases = true;
  MemoryScope scope = MemoryScope::device;
  Only only = Only::everything;
};

// What each lane of one warp knows. With checks off it stays empty and every call is cheap.
class WarpOrdering {
 public:
  WarpOrdering(Actor actor, LaneMask lanes, bool enabled);

  // The time of an access made now.
  Time now() const { return now_; }
  // Gives later accesses a later time.
  void tick() { ++now_; }
  // Every lane knows every other's accesses up to this time. It is kept outside the clocks so
  // that synchronising a warp allocates nothing.
  Time synchronized_until() const { return synchronized_until_; }
  const VectorClocks& known_by(int lane) const { return group_of(lane).known; }
  // Whether all of `lanes` are sure to know the same.
  bool know_alike(LaneMask lanes) const {
    return (lanes & ~group_of(first_lane(lanes)).lanes) == 0;
  }
  // Whether a fence has released anything for a relaxed write to offer.
  bool has_fenced() const { return has_fenced_; }
  // What any of `lanes` knows.
  VectorClocks known(LaneMask lanes) const;

  // All that `lanes` know and have done.
  VectorClocks release(LaneMask lanes);
  void acquire(LaneMask lanes, const VectorClocks& clocks);
  void synchronize(LaneMask lanes);
  // Each of `lanes` learns what the others have acquired, but not what they have done.
  void share(LaneMask lanes);
  void exit(LaneMask lanes);

  // What a strong write by `lanes` offers. A relaxed one offers what an earlier fence released.
  Offer offer(LaneMask lanes, bool is_release, MemoryScope scope);
  // Takes what a strong read found. A relaxed one leaves it for a later fence to acquire.
  void take(LaneMask lanes, const Offer& offer, bool is_acquire, MemoryScope scope);
  void fence(LaneMask lanes, const Fence& fence);
  // Puts all that `lanes` know and have done behind one of the special fences.
  void mark_fenced(LaneMask lanes, VectorClock VectorClocks::* fenced);

 private:
  // Lanes that know the same. A warp is nearly always one or two groups.
  struct Group {
    LaneMask lanes = 0;
    VectorClocks known;
    Offer released_by_fence;
    Offer awaiting_fence;
  };

  const Group& group_of(int lane) const {
    const Group* group = groups_.data();
    while (!has_lane(group->lanes, lane)) ++group;
    return *group;
  }
  // Splits groups so that each lies inside or outside `lanes`, and visits those inside.
  template <class Visit>
  void for_groups(LaneMask lanes, const Visit& visit);
  void add_own_accesses(VectorClock& clock, LaneMask lanes);
  VectorClocks released_by(Group& group, Fence::Only only);

  Actor actor_;
  LaneMask live_;
  bool enabled_;
  bool has_fenced_ = false;
  Time now_ = 1;
  Time synchronized_until_ = 0;
  RecycledVector<Group> groups_;
};

}  // namespace ws::emulator
