#include "emulator/check/clock.h"

#include <algorithm>
#include <bit>

namespace ws::emulator {

struct VectorClock::Leaf : Node {
  LaneTimes times;
};

struct VectorClock::Branch : Node {
  std::array<Tree, 2> sides;
};

const LaneTimes* VectorClock::find(Actor actor) const {
  const Node* node = root_.get();
  if (node == nullptr) return nullptr;
  while (node->bit != 0) {
    node = static_cast<const Branch*>(node)->sides[(actor & node->bit) != 0 ? 1 : 0].get();
  }
  return node->key == actor ? &static_cast<const Leaf*>(node)->times : nullptr;
}

void VectorClock::destroy(const Node* node) {
  if (node->bit == 0) {
    delete static_cast<const Leaf*>(node);
  } else {
    delete static_cast<const Branch*>(node);
  }
}

void VectorClock::raise(Actor actor, const LaneTimes& times) {
  Tree leaf(new Leaf{{{}, actor, 0}, times});
  root_ = empty() ? leaf : merge(root_, leaf);
}

void VectorClock::raise(Actor actor, LaneMask lanes, Time time) {
  LaneTimes times{};
  for (int lane : each_lane(lanes)) times[lane] = time;
  raise(actor, times);
}

VectorClock::Tree VectorClock::merge_leaves(const Tree& a, const Tree& b) {
  const LaneTimes& a_times = static_cast<const Leaf&>(*a).times;
  const LaneTimes& b_times = static_cast<const Leaf&>(*b).times;
  LaneTimes latest;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    latest[lane] = std::max(a_times[lane], b_times[lane]);
  }
  if (latest == a_times) return a;
  if (latest == b_times) return b;
  return Tree(new Leaf{{{}, a->key, 0}, latest});
}

// Returns one of its arguments where it can, so that later merges find equal pointers.
VectorClock::Tree VectorClock::merge(const Tree& a, const Tree& b) {
  if (a == b) return a;
  if (a->bit < b->bit) return merge(b, a);
  Actor split = std::bit_floor(a->key ^ b->key);
  if (split > a->bit) {
    bool a_is_high = (a->key & split) != 0;
    return Tree(new Branch{{{}, a->key, split}, {a_is_high ? b : a, a_is_high ? a : b}});
  }
  if (a->bit == 0) return merge_leaves(a, b);

  const auto& a_sides = static_cast<const Branch&>(*a).sides;
  std::array<Tree, 2> sides = a_sides;
  if (a->bit == b->bit) {
    const auto& b_sides = static_cast<const Branch&>(*b).sides;
    sides = {merge(a_sides[0], b_sides[0]), merge(a_sides[1], b_sides[1])};
    if (sides != a_sides && sides == b_sides) return b;
  } else {
    Tree& side = sides[(b->key & a->bit) != 0 ? 1 : 0];
    side = merge(side, b);
  }
  if (sides == a_sides) return a;
  return Tree(new Branch{{{}, a->key, a->bit}, std::move(sides)});
}

}  // namespace ws::emulator
