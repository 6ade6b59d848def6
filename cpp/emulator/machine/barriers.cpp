#include "emulator/machine/barriers.h"

#include <bit>

#include "emulator/decode/data_flow.h"
#include "emulator/machine/meeting.h"
#include "emulator/machine/reports.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

uint32_t threads_awaited(const Block& block, const BarrierRound& round) {
  return round.expected_threads.value_or(block.live_warps * kWarpSize);
}

// Asked by the waiters too, since a warp that exits can be the last that a round waited for.
bool try_complete(Block& block, uint32_t barrier, BarrierRound& round) {
  if (!round.complete && round.arrived_warps * kWarpSize >= threads_awaited(block, round)) {
    round.complete = true;
    if (!round.expected_threads) round.clocks.join(block.exited());
    block.last_rounds[barrier] = std::exchange(block.barriers[barrier], nullptr);
  }
  return round.complete;
}

// A barrier only counts warps. One that may arrive before the last round is complete may be
// counted in that round, and stand in for another.
void check_round_is_the_right_one(WarpState& state, const Access& arrival, uint32_t barrier,
                                  bool waits, const VectorClocks& known) {
  Machine& machine = state.machine;
  auto report = [&](const Access& other, const char* problem, const char* other_deed) {
    machine.findings.add({FaultKind::race, Pc{arrival.pc}, Pc{other.pc}}, [&] {
      EmulationError error = blame(machine, FaultKind::race, arrival,
                                   format("arrives at barrier {}{}", barrier, problem));
      error.notes.push_back(note_on(machine, other, other_deed));
      error.help =
          "before arriving again, wait at a second barrier that the other warps reach after this "
          "one; unrelated groups of warps need different barriers";
      return error;
    });
  };
  for (const Access& other : state.block.barriers[barrier]->arrivals) {
    if (other.actor != arrival.actor) continue;
    // FlashAttention-4 counts one warp twice on purpose: it arrives, and then waits. If it does so
    // by mistake, the warp that it stood in for is reported below.
    if (waits && !machine.launch.strict) return;
    return report(other, " twice in one round", "arrived before");
  }
  const BarrierRound* last = state.block.last_rounds[barrier].get();
  if (last == nullptr || has_lane(last->waiting_warps, state.warp.index())) return;
  for (const Access& other : last->arrivals) {
    if (other.actor == arrival.actor || known.has_executed(other.actor, other.lanes, other.time)) {
      continue;
    }
    return report(other, ", and may do so before its last round is complete",
                  "makes an arrival of that round, which may come later");
  }
}

void check_warp_agrees(WarpState& state, LaneMask lanes, Meeting& meeting) {
  Access arrival = current_access(state, lanes);
  Access first = meeting.aligned_arrival.value_or(arrival);
  meeting.aligned_arrival = first;
  if (first.pc == arrival.pc) return;
  Machine& machine = state.machine;
  machine.findings.add({FaultKind::deadlock, Pc{arrival.pc}, Pc{first.pc}}, [&] {
    EmulationError error =
        blame(machine, FaultKind::deadlock, arrival,
              format("reaches {} by an .aligned instruction, but part of its warp is at another",
                     meeting.purpose));
    error.notes.push_back(note_on(machine, first, "reaches it here"));
    error.help = "move the barrier out of the branches, or use barrier.sync, which is not .aligned";
    return error;
  });
}

// Lanes that exit count as arrived. Those that first run code from after the barrier have skipped
// it.
void check_no_lane_skipped(WarpState& state, const Meeting& meeting) {
  if (!meeting.aligned_arrival || !meeting.work_meanwhile) return;
  const Access& work = *meeting.work_meanwhile;
  if ((work.lanes & ~meeting.arrived) == 0 ||
      !leads_on_to(state.machine.program, meeting.aligned_arrival->pc, work.pc)) {
    return;
  }
  warn_unless_strict(state, FaultKind::deadlock,
                     format("reaches {} by an .aligned instruction, which part of its warp skips",
                            meeting.purpose),
                     "move the barrier out of the branch");
}

void count_warp(WarpState& state, Meeting& meeting, uint32_t barrier,
                std::optional<uint32_t> expected_threads, bool waits) {
  Block& block = state.block;
  auto& current = block.barriers[barrier];
  if (current == nullptr) current = std::make_shared<BarrierRound>(BarrierRound{expected_threads});
  uint32_t awaited = threads_awaited(block, *current);
  if (expected_threads && current->expected_threads && *expected_threads != awaited) {
    throw Fault(FaultKind::deadlock,
                format("expects {} threads at barrier {}, where another warp expects {}",
                       *expected_threads, barrier, awaited));
  }
  meeting.round = current;
  BarrierRound& round = *current;
  ++round.arrived_warps;
  for (int lane : each_lane(meeting.arrived)) {
    ++round.voters;
    round.true_votes += meeting.values[lane];
  }
  state.ordering.synchronize(meeting.arrived);
  if (state.machine.launch.check) {
    Access arrival = current_access(state, meeting.arrived);
    VectorClocks known = state.ordering.release(meeting.arrived);
    check_round_is_the_right_one(state, arrival, barrier, waits, known);
    round.clocks.join(known);
    round.arrivals.push_back(arrival);
    if (waits) round.waiting_warps |= 1U << state.warp.index();
  }
  try_complete(block, barrier, round);
}

std::string_view name_of_barrier(uint32_t barrier) {
  static const auto names = [] {
    std::array<std::string, std::tuple_size_v<decltype(Block::barriers)>> all;
    for (size_t i = 0; i < all.size(); ++i) all[i] = format("barrier {}", i);
    return all;
  }();
  if (barrier >= names.size()) {
    throw Fault(FaultKind::out_of_bounds,
                format("uses barrier {}, but a block has {}", barrier, names.size()));
  }
  return names[barrier];
}

void settle_cluster_barrier(Cluster& cluster) {
  if (cluster.barrier_pending != 0) return;
  for (const auto& block : cluster.blocks) {
    for (const auto& warp : block->warps) {
      warp->cluster_arrived = 0;
      cluster.barrier_pending += std::popcount(warp->flow.live());
    }
  }
  // Every thread has exited, so none is left to learn anything.
  if (cluster.barrier_pending == 0) return;
  for (const auto& block : cluster.blocks) cluster.barrier_arrived.join(block->exited());
  cluster.barrier_completed = cluster.barrier_arrived;
}

}  // namespace

void arrive_at_barrier(WarpState& state, LaneMask lanes, const BarrierArrival& arrival) {
  uint32_t barrier = arrival.barrier;
  auto expected = arrival.expected_threads;
  if (expected && (*expected == 0 || *expected % kWarpSize != 0)) {
    throw Fault(FaultKind::trap,
                format("expects {} threads at barrier {}, which is not a multiple of {}", *expected,
                       barrier, kWarpSize));
  }
  auto meeting = join_meeting(state, lanes, kAllLanes, name_of_barrier(barrier), arrival.votes);
  if (arrival.is_aligned && state.machine.launch.check) check_warp_agrees(state, lanes, *meeting);
  auto try_finish = [=, &state, waits = arrival.waits, conclude = arrival.conclude] {
    if (meeting->round == nullptr) {
      if (!is_complete(state, *meeting)) return false;
      check_no_lane_skipped(state, *meeting);
      count_warp(state, *meeting, barrier, expected, waits);
    }
    if (!waits) return true;
    if (!try_complete(state.block, barrier, *meeting->round)) return false;
    state.ordering.acquire(lanes, meeting->round->clocks);
    if (conclude) conclude(*meeting->round);
    return true;
  };
  auto describe = [&state, meeting] {
    if (meeting->round == nullptr) return describe_absent(state, *meeting);
    if (meeting->round->complete) return format("is passing {}", meeting->purpose);
    uint32_t awaited = threads_awaited(state.block, *meeting->round);
    return format("waits at {}, which still misses {} of {} threads", meeting->purpose,
                  awaited - meeting->round->arrived_warps * kWarpSize, awaited);
  };
  state.flow.suspend(lanes,
                     {.try_finish = try_finish, .describe = describe, .is_at_barrier = true});
}

void note_work_beside_barriers(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  if (instruction.flow != Instruction::Flow::stops || only_moves_on(instruction)) return;
  for (const auto& meeting : state.meetings) meeting->work_meanwhile = current_access(state, lanes);
}

void arrive_at_cluster_barrier(WarpState& state, LaneMask lanes, bool releases) {
  if (LaneMask again = lanes & state.cluster_unawaited; again != 0) {
    throw Fault(FaultKind::trap, "arrives at the cluster barrier twice without waiting at it",
                first_lane(again));
  }
  Cluster& cluster = state.block.cluster;
  cluster.barrier_arrived.join(
      state.ordering.offer(lanes, releases, MemoryScope::cluster)[MemoryScope::cluster]);
  if (!releases) cluster.barrier_arrived.join(state.ordering.release(lanes).as_executed());
  state.cluster_arrived |= lanes;
  state.cluster_unawaited |= lanes;
  cluster.barrier_pending -= std::popcount(lanes);
  settle_cluster_barrier(cluster);
}

void wait_at_cluster_barrier(WarpState& state, LaneMask lanes) {
  Cluster& cluster = state.block.cluster;
  auto try_finish = [&state, &cluster, lanes] {
    if ((lanes & (state.cluster_arrived | ~state.cluster_unawaited)) != 0) return false;
    state.cluster_unawaited &= ~lanes;
    state.ordering.acquire(lanes, cluster.barrier_completed);
    return true;
  };
  auto describe = [&cluster] {
    return format("waits at the cluster barrier, which still misses {} threads",
                  cluster.barrier_pending);
  };
  state.flow.suspend(lanes,
                     {.try_finish = try_finish, .describe = describe, .is_at_barrier = true});
}

void leave_cluster_barrier(WarpState& state, LaneMask lanes) {
  state.block.cluster.barrier_pending -= std::popcount(lanes & ~state.cluster_arrived);
  settle_cluster_barrier(state.block.cluster);
}

}  // namespace ws::emulator
