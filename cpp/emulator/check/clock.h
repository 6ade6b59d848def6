#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "emulator/lanes.h"

namespace ws::emulator {

/// Something that accesses memory and counts its own time: the lanes of a warp, or one of the
/// warp's asynchronous units. Each lane of an actor is a separate thread of the memory model.
using Actor = std::uint32_t;
using Time = std::uint32_t;
using LaneTimes = std::array<Time, kWarpSize>;

/// A warp's actors are numbered in a row, its threads first.
inline constexpr Actor kActorsPerWarp = 8;

/// A vector clock: for each lane of each actor, the latest time known to have happened before.
///
/// A grid has millions of threads, and clocks mostly pass from hand to hand with small changes. So
/// a clock is an immutable Patricia tree that shares structure with the clocks it came from.
/// Copying is free, and `join` costs in proportion to where the two differ.
class Clock {
 public:
  [[nodiscard]] bool empty() const { return root_ == nullptr; }
  /// Null if nothing is known of `actor`.
  [[nodiscard]] const LaneTimes* find(Actor actor) const;

  void join(const Clock& other);
  void raise(Actor actor, const LaneTimes& times);
  void raise(Actor actor, LaneMask lanes, Time time);

 private:
  struct Node;
  struct Leaf;
  struct Branch;
  using Tree = std::shared_ptr<const Node>;

  static Tree merge(const Tree& a, const Tree& b);
  static Tree merge_leaves(const Tree& a, const Tree& b);

  Tree root_;
};

}  // namespace ws::emulator
