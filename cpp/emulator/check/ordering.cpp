#include "emulator/check/ordering.h"

#include <algorithm>

namespace ws::emulator {
namespace {

constexpr std::array kClocks{
    &VectorClocks::seen,          &VectorClocks::executed,       &VectorClocks::shared,
    &VectorClocks::own_shared,    &VectorClocks::mbarrier_inits, &VectorClocks::signalled,
    &VectorClocks::fenced_shared, &VectorClocks::fenced_global,  &VectorClocks::fenced_maps,
    &VectorClocks::fenced_tensor, &VectorClocks::fenced_device,  &VectorClocks::out_of_scope,
};

}  // namespace

void VectorClocks::join(const VectorClocks& other) {
  for (auto clock : kClocks) (this->*clock).join(other.*clock);
  awaited_grids |= other.awaited_grids;
}

bool VectorClocks::empty() const {
  return std::all_of(kClocks.begin(), kClocks.end(),
                     [this](auto clock) { return (this->*clock).empty(); });
}

VectorClocks VectorClocks::as_executed() const {
  VectorClocks left{.executed = executed,
                    .fenced_shared = fenced_shared,
                    .fenced_tensor = fenced_tensor,
                    .awaited_grids = awaited_grids};
  left.executed.join(seen);
  return left;
}

VectorClocks VectorClocks::as_shared() const {
  VectorClocks left = as_executed();
  left.shared = shared;
  left.shared.join(seen);
  left.own_shared = own_shared;
  left.mbarrier_inits = mbarrier_inits;
  left.out_of_scope = out_of_scope;
  return left;
}

bool VectorClocks::has_executed(Actor actor, LaneMask lanes, Time time) const {
  return seen.lanes_behind(actor, lanes, time) != lanes ||
         executed.lanes_behind(actor, lanes, time) != lanes;
}

Offer::Offer(const VectorClocks& clocks, MemoryScope scope) {
  std::fill_n(to_.begin(), int(scope) + 1, clocks);
}

bool Offer::empty() const {
  return std::all_of(to_.begin(), to_.end(), [](const VectorClocks& to) { return to.empty(); });
}

void Offer::join(const Offer& other) {
  for (MemoryScope scope : kMemoryScopes) (*this)[scope].join(other[scope]);
}

WarpOrdering::WarpOrdering(Actor actor, LaneMask lanes, bool enabled)
    : actor_(actor), live_(lanes), enabled_(enabled), groups_(1) {
  groups_[0].lanes = kAllLanes;
}

template <class Visit>
void WarpOrdering::for_groups(LaneMask lanes, const Visit& visit) {
  if (!enabled_) return;
  if ((live_ & ~lanes) == 0) lanes = kAllLanes;
  for (size_t i = 0, count = groups_.size(); i < count; ++i) {
    LaneMask inside = groups_[i].lanes & lanes;
    if (inside == 0) continue;
    if (inside != groups_[i].lanes) {
      groups_.push_back(groups_[i]);
      groups_.back().lanes &= ~inside;
      groups_[i].lanes = inside;
    }
    visit(groups_[i]);
  }
}

void WarpOrdering::add_own_accesses(VectorClock& clock, LaneMask lanes) {
  LaneTimes times;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    times[lane] = has_lane(lanes, lane) ? now_ : synchronized_until_;
  }
  clock.raise(actor_, times);
  ++now_;
}

VectorClocks WarpOrdering::known(LaneMask lanes) const {
  VectorClocks clocks;
  for (const Group& group : groups_) {
    if ((group.lanes & lanes) != 0) clocks.join(group.known);
  }
  return clocks;
}

VectorClocks WarpOrdering::release(LaneMask lanes) {
  if (!enabled_) return {};
  VectorClocks clocks = known(lanes);
  add_own_accesses(clocks.seen, lanes);
  return clocks;
}

void WarpOrdering::acquire(LaneMask lanes, const VectorClocks& clocks) {
  for_groups(lanes, [&](Group& group) { group.known.join(clocks); });
}

void WarpOrdering::synchronize(LaneMask lanes) {
  if ((live_ & ~lanes) != 0) return acquire(lanes, release(lanes));
  for (; groups_.size() > 1; groups_.pop_back()) {
    groups_[0].known.join(groups_.back().known);
    groups_[0].released_by_fence.join(groups_.back().released_by_fence);
    groups_[0].awaiting_fence.join(groups_.back().awaiting_fence);
  }
  groups_[0].lanes = kAllLanes;
  synchronized_until_ = now_++;
}

void WarpOrdering::share(LaneMask lanes) {
  if (groups_.size() > 1) acquire(lanes, known(lanes));
}

void WarpOrdering::exit(LaneMask lanes) { live_ &= ~lanes; }

Offer WarpOrdering::offer(LaneMask lanes, bool is_release, MemoryScope scope) {
  if (!enabled_) return {};
  if (is_release) return {release(lanes), scope};
  Offer offer;
  for (const Group& group : groups_) {
    if ((group.lanes & lanes) == 0) continue;
    for (MemoryScope to : kMemoryScopes) {
      if (to <= scope) offer[to].join(group.released_by_fence[to]);
    }
  }
  return offer;
}

void WarpOrdering::take(LaneMask lanes, const Offer& offer, bool is_acquire, MemoryScope scope) {
  if (offer.empty()) return;
  for_groups(lanes, [&](Group& group) {
    for (MemoryScope from : kMemoryScopes) {
      if (from <= scope) (is_acquire ? group.known : group.awaiting_fence[from]).join(offer[from]);
    }
  });
}

VectorClocks WarpOrdering::released_by(Group& group, Fence::Only only) {
  if (only == Fence::Only::mbarrier_inits) {
    group.known.mbarrier_inits.join(group.known.seen);
    add_own_accesses(group.known.mbarrier_inits, group.lanes);
    return {.mbarrier_inits = group.known.mbarrier_inits};
  }
  VectorClocks all = group.known;
  add_own_accesses(all.seen, group.lanes);
  if (only == Fence::Only::everything) return all;
  VectorClocks restricted = all.as_executed();
  restricted.own_shared = all.seen;
  return restricted;
}

void WarpOrdering::fence(LaneMask lanes, const Fence& fence) {
  for_groups(lanes, [&](Group& group) {
    for (MemoryScope from : kMemoryScopes) {
      if (!fence.acquires || from > fence.scope) break;
      const VectorClocks& awaiting = group.awaiting_fence[from];
      group.known.join(fence.only == Fence::Only::everything ? awaiting : awaiting.as_shared());
    }
    if (!fence.releases) return;
    has_fenced_ = true;
    VectorClocks released = released_by(group, fence.only);
    group.released_by_fence.join({released, fence.scope});
    if (fence.scope == MemoryScope::device) group.known.fenced_device.join(released.seen);
  });
}

void WarpOrdering::mark_fenced(LaneMask lanes, VectorClock VectorClocks::* fenced) {
  for_groups(lanes, [&](Group& group) {
    VectorClocks& known = group.known;
    VectorClock behind = known.seen;
    add_own_accesses(behind, group.lanes);
    if (fenced == &VectorClocks::fenced_shared || fenced == &VectorClocks::fenced_tensor) {
      for (const VectorClock* also : {&known.shared, &known.own_shared, &known.executed}) {
        behind.join(*also);
      }
    }
    (known.*fenced).join(behind);
  });
}

}  // namespace ws::emulator
