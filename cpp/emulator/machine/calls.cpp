#include "emulator/machine/calls.h"

#include <algorithm>
#include <cstring>

#include "emulator/machine/barriers.h"
#include "emulator/machine/memory.h"
#include "emulator/machine/reports.h"
#include "emulator/machine/state.h"
#include "emulator/machine/tensor_unit.h"
#include "emulator/machine/warpgroup.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

using Bytes = std::vector<std::byte>;

void push_frame(WarpState& state, int lane, const Routine& routine) {
  Bytes& local = state.stacks[lane].local;
  uint64_t base = align_up(local.size(), routine.frame_alignment);
  if (base + routine.frame_bytes > kMaxLocalBytes) {
    throw Fault(FaultKind::out_of_bounds,
                format("overflows the {} bytes of its stack", kMaxLocalBytes), lane);
  }
  local.resize(base + routine.frame_bytes);
  state.stacks[lane].doubts.resize(local.size());
  for (const auto& [slot, offset] : routine.frame_addresses) state.warp[slot][lane] = base + offset;
}

// An argument or result on its way between two routines.
struct Passed {
  Bytes bytes;
  std::vector<Doubt> doubts;
};

std::vector<Doubt> doubts_of(WarpState& state, int lane, const CallValue& value) {
  if (!state.machine.launch.check) return {};
  if (!value.in_memory) {
    std::vector<Doubt> doubts(sizeof(uint64_t));
    split_into_bytes(state.warp.doubt(value.slot, lane), doubts);
    return doubts;
  }
  Accessor memory(state);
  memory.act_as(lane);
  ByteDoubts doubts = memory.read(
      locate_local(state, lane, state.warp[value.slot][lane], value.bytes), value.bytes);
  return {doubts.begin(), doubts.end()};
}

std::vector<Passed> read_values(WarpState& state, int lane, const std::vector<CallValue>& values) {
  std::vector<Passed> result;
  result.reserve(values.size());
  for (const CallValue& value : values) {
    result.push_back({read_value(state, lane, value), doubts_of(state, lane, value)});
  }
  return result;
}

void write_values(WarpState& state, int lane, const std::vector<CallValue>& values,
                  const std::vector<Passed>& passed) {
  for (size_t i = 0; i < values.size(); ++i) {
    write_value(state, lane, values[i], passed[i].bytes, passed[i].doubts);
  }
}

void enter_routine(WarpState& state, int lane, CallFrame frame,
                   const std::vector<CallValue>& arguments) {
  const Routine& routine = state.machine.program.routines[frame.routine];
  ThreadStack& stack = state.stacks[lane];
  if (stack.calls.size() == kMaxCallDepth) {
    throw Fault(FaultKind::out_of_bounds, format("nests over {} calls deep", kMaxCallDepth), lane);
  }
  std::vector<Passed> values = read_values(state, lane, arguments);
  auto is_same_routine = [&](const CallFrame& other) { return other.routine == frame.routine; };
  if (std::any_of(stack.calls.rbegin(), stack.calls.rend(), is_same_routine)) {
    for (Slot slot : routine.registers) {
      frame.saved.emplace_back(state.warp[slot][lane], state.doubts.at(slot, lane));
    }
  }
  frame.caller_local_bytes = stack.local.size();
  stack.calls.push_back(std::move(frame));
  push_frame(state, lane, routine);
  write_values(state, lane, routine.parameters, values);
}

Pc leave_routine(WarpState& state, int lane) {
  ThreadStack& stack = state.stacks[lane];
  CallFrame frame = std::move(stack.calls.back());
  stack.calls.pop_back();
  const Routine& routine = state.machine.program.routines[frame.routine];
  std::vector<Passed> values = read_values(state, lane, routine.results);
  for (size_t i = 0; i < frame.saved.size(); ++i) {
    state.warp[routine.registers[i]][lane] = frame.saved[i].first;
    state.doubts.set(routine.registers[i], lane, frame.saved[i].second);
  }
  stack.local.resize(frame.caller_local_bytes);
  stack.doubts.resize(frame.caller_local_bytes);
  write_values(state, lane, frame.results, values);
  return frame.call_site + 1;
}

// The manual asks for a wait. CUTLASS has none, as the hardware keeps the block's memory until its
// bulk stores have read it.
void finish_bulk_stores(Block& block) {
  Machine& machine = block.machine;
  for (const auto& warp : block.warps) {
    warp->bulk_stores.run_until(warp->bulk_stores.issued());
    if (!machine.launch.strict || warp->unawaited_bulk_stores.empty()) continue;
    const auto& [lane, store] = *warp->unawaited_bulk_stores.begin();
    EmulationError error =
        blame(machine, FaultKind::async_hazard,
              {.actor = warp->actor(Unit::bulk_read), .lanes = lane_bit(lane), .pc = store.second},
              "may still be reading shared memory when its block exits");
    error.help = "commit it, and wait with cp.async.bulk.wait_group.read before the kernel ends";
    machine.findings.add(error);
  }
}

// A block's shared memory goes when the block does, so other blocks must have finished with it.
void check_block_exit(Block& block) {
  if (block.remote_accesses.empty() && block.remote_arrivals.empty()) return;
  const VectorClocks& exited = block.exited();
  Observer observer;
  observer.access.flags = Access::asynchronous;
  observer.actors_per_block = block.machine.warps_per_block * kActorsPerWarp;
  observer.owner = block.ordinal;
  observer.know(exited);
  for (const auto& [thread, use] : block.remote_accesses) {
    const Access& access = use.first;
    if (observer.unordered_lanes(access) == 0) continue;
    bool is_finished_load = !access.is(Access::writes) &&
                            block.machine.program.has_relaxed_cluster_barrier &&
                            exited.has_executed(access.actor, access.lanes, access.time) &&
                            !may_be_in_flight(block.cluster, access, exited);
    if (!is_finished_load) report_exited_block(block, access, use.second);
  }
  for (const auto& [thread, use] : block.remote_arrivals) {
    if (exited.has_executed(use.first.actor, use.first.lanes, use.first.time)) continue;
    report_exited_block(block, use.first, use.second);
  }
}

}  // namespace

void enter_kernel(WarpState& state) {
  const std::vector<Routine>& routines = state.machine.program.routines;
  if (routines.size() == 1 && routines[0].frame_addresses.empty()) return;
  state.stacks.resize(kWarpSize);
  for (int lane : each_lane(state.flow.live())) push_frame(state, lane, routines[0]);
}

void exit_kernel(WarpState& state, LaneMask lanes) {
  Block& block = state.block;
  if (lanes == state.flow.live()) {
    block.last_exits.emplace_back(&state, lanes);
  } else {
    block.joined_exits.join(state.ordering.release(lanes));
  }
  state.ordering.exit(lanes);
  state.flow.exit(lanes);
  state.machine.activity.changed_anything = true;
  leave_cluster_barrier(state, lanes);
  if (state.flow.live() != 0) return;
  if (block.live_warps == 1) finish_bulk_stores(block);
  --block.live_warps;
  if (!block.has_exited() || !state.machine.launch.check) return;
  state.machine.follows_earlier_launches |= state.machine.setup.is_dependent &&
                                            block.exited().awaited_grids &&
                                            !block.lets_dependents_pass;
  check_block_exit(block);
  check_warpgroups_agreed(block);
  check_tensor_memory_is_released(block);
}

void call(WarpState& state, LaneMask lanes, uint32_t routine,
          const std::vector<CallValue>& arguments, const std::vector<CallValue>& results) {
  const Routine& callee = state.machine.program.routines[routine];
  if (arguments.size() != callee.parameters.size() || results.size() != callee.results.size()) {
    throw Fault(FaultKind::trap, format("calls {} with the wrong signature", callee.name));
  }
  for (int lane : each_lane(lanes)) {
    enter_routine(state, lane,
                  {.call_site = state.flow.pc(), .routine = routine, .results = results},
                  arguments);
  }
  state.flow.jump(lanes, callee.start);
}

void return_from_call(WarpState& state, LaneMask lanes) {
  // Only the kernel's own code runs with no call in progress, so all lanes agree.
  if (state.stacks.empty() || state.stacks[first_lane(lanes)].calls.empty()) {
    return exit_kernel(state, lanes);
  }
  std::map<Pc, LaneMask> destinations;
  for (int lane : each_lane(lanes)) destinations[leave_routine(state, lane)] |= lane_bit(lane);
  for (const auto& [pc, returning] : destinations) state.flow.jump(returning, pc);
}

Bytes read_value(WarpState& state, int lane, const CallValue& value) {
  const uint64_t& bits = state.warp[value.slot][lane];
  if (value.in_memory) {
    const std::byte* data = locate_local(state, lane, bits, value.bytes).data;
    return {data, data + value.bytes};
  }
  auto bytes = std::as_bytes(std::span(&bits, 1));
  return {bytes.begin(), bytes.end()};
}

void write_value(WarpState& state, int lane, const CallValue& value,
                 std::span<const std::byte> bytes, ByteDoubts doubts) {
  uint64_t& bits = state.warp[value.slot][lane];
  size_t size = std::min<size_t>(bytes.size(), value.in_memory ? value.bytes : sizeof bits);
  if (!doubts.empty()) doubts = doubts.first(size);
  if (!value.in_memory) {
    std::memcpy(&bits, bytes.data(), size);
    return state.doubts.set(value.slot, lane, doubt_of_bytes(doubts));
  }
  Location location = locate_local(state, lane, bits, value.bytes);
  std::copy_n(bytes.begin(), size, location.data);
  location.doubts->set(location.offset, size, doubts);
}

}  // namespace ws::emulator
