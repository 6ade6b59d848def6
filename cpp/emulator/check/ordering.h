// Happens-before, as the PTX memory model builds it from barriers, fences, releases and acquires.
#pragma once

#include <cstdint>
#include <vector>

#include "emulator/check/clock.h"

namespace ws::emulator {

/// The past, as one thread knows it or one synchronising operation carries it.
struct Knowledge {
  Clock seen;
  /// The parts of `seen` that also lie behind a `fence.proxy.async` for that state space.
  Clock fenced_shared;
  Clock fenced_global;

  void join(const Knowledge& other);
};

/// The scope of a fence or strong access. `.cta` counts as `cluster` and `.sys` as `device`.
enum class Reach : std::uint8_t { cluster, device };

/// What a release offers: all of it to its own cluster, and some of it to the rest of the device.
struct Offer {
  Knowledge near;
  Knowledge far;

  [[nodiscard]] bool empty() const { return near.seen.empty() && far.seen.empty(); }
  void join(const Offer& other);
};

/// What each lane of one warp knows. With checks off it stays empty and every call is cheap.
class WarpOrdering {
 public:
  WarpOrdering(Actor actor, LaneMask lanes, bool enabled);

  /// The time of an access made now.
  [[nodiscard]] Time now() const { return now_; }
  /// Every lane knows every other's accesses up to this time. It is kept outside the clocks so
  /// that synchronising a warp allocates nothing.
  [[nodiscard]] Time synchronized_until() const { return synchronized_until_; }
  [[nodiscard]] const Knowledge& known_by(int lane) const;

  /// All that `lanes` know and have done.
  Knowledge release(LaneMask lanes);
  void acquire(LaneMask lanes, const Knowledge& knowledge);
  void synchronize(LaneMask lanes);
  void exit(LaneMask lanes);

  /// What a strong write by `lanes` offers. A relaxed one offers what an earlier fence released.
  Offer offer(LaneMask lanes, bool is_release, Reach reach);
  /// Takes what a strong read found. A relaxed one leaves it for a later fence to acquire.
  void take(LaneMask lanes, const Offer& offer, bool is_acquire, Reach reach);
  void fence(LaneMask lanes, bool acquires, bool releases, Reach reach);
  void proxy_fence(LaneMask lanes, bool shared, bool global);

 private:
  /// Lanes that know the same. A warp is nearly always one or two groups.
  struct Group {
    LaneMask lanes = 0;
    Knowledge known;
    Offer released_by_fence;
    Offer awaiting_fence;
  };

  /// Splits groups so that each lies inside or outside `lanes`, and visits those inside.
  template <class Visit>
  void for_groups(LaneMask lanes, const Visit& visit);
  void add_own_accesses(Clock& clock, LaneMask lanes);

  Actor actor_;
  LaneMask live_;
  bool enabled_;
  Time now_ = 1;
  Time synchronized_until_ = 0;
  std::vector<Group> groups_;
};

}  // namespace ws::emulator
