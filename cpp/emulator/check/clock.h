#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "emulator/lanes.h"
#include "emulator/recycling.h"

namespace ws::emulator {

// Something that accesses memory and counts its own time: the lanes of a warp, or one of the
// warp's asynchronous units. Each lane of an actor is a separate thread of the memory model.
using Actor = uint32_t;
using Time = uint32_t;
using LaneTimes = std::array<Time, kWarpSize>;

// A warp's actors are numbered in a row, its threads first.
inline constexpr Actor kActorsPerWarp = 8;

// Those of `lanes` whose time is before `time`. Null stands for times of 0.
inline LaneMask lanes_behind(const LaneTimes* times, LaneMask lanes, Time time) {
  if (times == nullptr) return lanes;
  LaneMask behind = 0;
  for (int lane : each_lane(lanes)) behind |= (*times)[lane] < time ? lane_bit(lane) : 0;
  return behind;
}

// A vector clock: for each lane of each actor, the latest time known to have happened before.
//
// A grid has millions of threads, and clocks mostly pass from hand to hand with small changes. So
// a clock is an immutable Patricia tree that shares structure with the clocks it came from.
// Copying is free, and `join` costs in proportion to where the two differ.
class VectorClock {
 public:
  bool empty() const { return root_.get() == nullptr; }
  // Null if nothing is known of `actor`.
  const LaneTimes* find(Actor actor) const;
  // Those of `lanes` that are not known to have got as far as `time`.
  LaneMask lanes_behind(Actor actor, LaneMask lanes, Time time) const {
    return emulator::lanes_behind(find(actor), lanes, time);
  }

  void join(const VectorClock& other) {
    if (other.root_.get() == nullptr || other.root_ == root_) return;
    root_ = empty() ? other.root_ : merge(other.root_, root_);
  }
  void raise(Actor actor, const LaneTimes& times);
  void raise(Actor actor, LaneMask lanes, Time time);

 private:
  struct Node : Recycled {
    // The actor of a leaf. Of a branch, any actor beneath it: they all agree above `bit`.
    Actor key;
    // The highest bit in which the actors beneath differ; 0 in a leaf.
    Actor bit;
    mutable uint32_t owners = 1;
  };
  struct Leaf;
  struct Branch;

  // Shares a node. A machine has very many clocks and shares none, so unlike `std::shared_ptr` this
  // is one word and its count is not atomic.
  class Tree {
   public:
    Tree() = default;
    explicit Tree(const Node* adopted) : node_(adopted) {}
    Tree(const Tree& other) : node_(other.node_) {
      if (node_ != nullptr) ++node_->owners;
    }
    Tree(Tree&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
    Tree& operator=(Tree other) noexcept {
      std::swap(node_, other.node_);
      return *this;
    }
    ~Tree() {
      if (node_ != nullptr && --node_->owners == 0) destroy(node_);
    }

    const Node* get() const { return node_; }
    const Node& operator*() const { return *node_; }
    const Node* operator->() const { return node_; }
    bool operator==(const Tree&) const = default;

   private:
    const Node* node_ = nullptr;
  };

  static void destroy(const Node* node);
  static Tree merge(const Tree& a, const Tree& b);
  static Tree merge_leaves(const Tree& a, const Tree& b);

  Tree root_;
};

}  // namespace ws::emulator
