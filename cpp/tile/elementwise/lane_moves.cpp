#include "tile/elementwise/lane_moves.h"

#include <algorithm>

#include "expr/ops.h"
#include "ir/intrinsic.h"

namespace ws::tile {
namespace {

constexpr int64_t kMaxShuffledTurns = 256;
// Through shared memory, an element takes a store and a load.
constexpr int64_t kMaxShufflesPerElement = 2;

int64_t own_digit(const Digit& digit, int64_t thread) {
  return thread / digit.stride % digit.extent;
}

// The point that `nest` visits in one of its turns.
Indices point_in_turn(const LoopNest& nest, int64_t turn) {
  Indices point(nest.rank);
  for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
    int64_t extent = *as_int(loop->extent);
    point[loop->dim] += turn % extent * loop->weight;
    turn /= extent;
  }
  return point;
}

// The place in the fragment of `from` that a thread wants at `point`; empty for padding.
std::optional<Indices> wanted_by(int64_t thread, Indices point, const Spread& from,
                                 const Following& dims, const Spread& to) {
  for (const Digit& digit : to.threads) point[digit.dim] += own_digit(digit, thread) * digit.weight;
  for (size_t d = 0; d < point.size(); ++d) {
    point[d] -= *as_int(to.start[d]);
    if (point[d] < 0 || point[d] >= *as_int(to.extents[d])) return std::nullopt;
  }
  Indices place(dims.size());
  for (size_t d = 0; d < dims.size(); ++d)
    place[d] = *as_int(from.start[d]) + (dims[d] ? point[*dims[d]] : 0);
  return place;
}

}  // namespace

std::optional<LaneMoves> plan_shuffles(const Spread& from, const Following& dims, const Spread& to,
                                       const Site& site) {
  auto are_constants = [](const Point& values) {
    return std::ranges::all_of(values, [](const Expr& e) { return as_int(e).has_value(); });
  };
  int64_t turns = *as_int(to.nest.turns());
  if (site.threads % kWarpSize != 0 || turns > kMaxShuffledTurns || !are_constants(from.start) ||
      !are_constants(to.start) || !are_constants(to.extents) ||
      !has_constant_strides(from.fragment->tile.layout().shard)) {
    return std::nullopt;
  }
  LaneMoves moves(turns);
  int64_t budget = kMaxShufflesPerElement * turns;
  for (int64_t turn = 0; turn < turns; ++turn) {
    Indices point = point_in_turn(to.nest, turn);
    for (int64_t thread = 0; thread < site.threads; ++thread) {
      std::optional<Indices> place = wanted_by(thread, point, from, dims, to);
      if (!place) continue;
      int64_t holder = distance_of(from.threads, *place);
      for (const Digit& copy : from.replicas) holder += own_digit(copy, thread) * copy.stride;
      if (holder / kWarpSize != thread / kWarpSize) return std::nullopt;
      int64_t slot = distance_of(from.fragment->slots, *place);
      if (std::ranges::count(moves[turn], slot) > 0) continue;
      moves[turn].push_back(slot);
      if (--budget < 0) return std::nullopt;
    }
  }
  return moves;
}

void emit_shuffles(const LaneMoves& moves, const Spread& from, const Following& dims,
                   const Spread& to, const ir::Buffer& received, Emitter& b) {
  for (int64_t turn = 0; turn < std::ssize(moves); ++turn) {
    if (moves[turn].empty()) continue;
    Point point = layout::make_shape(point_in_turn(to.nest, turn));
    Point place = follow(dims, to.coordinate(point));
    for (size_t d = 0; d < place.size(); ++d) place[d] = place[d] + from.start[d];
    Expr holder = distance_of(from.threads, place);
    for (const Digit& copy : from.replicas)
      holder = holder + number_among({copy}, to.thread) * copy.stride;
    Expr lane = b.let("lane", floormod(holder, kWarpSize));
    Expr wanted = distance_of(from.fragment->slots, place);
    Expr value;
    for (int64_t slot : moves[turn]) {
      Expr sent = from.fragment->tile.element(make_int(slot));
      Expr moved = b.let(
          "moved", ir::intrinsic("cuda.__shfl_sync", {make_int(-1, dtypes::u32), sent, lane}));
      value = value ? select(eq(wanted, slot), moved, value) : moved;
    }
    b.store(ir::element(received, {make_int(turn)}), value);
  }
}

}  // namespace ws::tile
