#include "emulator/machine/state.h"

#include <algorithm>

#include "emulator/machine/calls.h"
#include "emulator/wide_vectors.h"

namespace ws::emulator {
namespace {

Dim3 unravel(uint64_t ordinal, const Dim3& size) {
  return {uint32_t(ordinal % size[0]), uint32_t(ordinal / size[0] % size[1]),
          uint32_t(ordinal / size[0] / size[1])};
}

LaneMask lanes_of_warp(const Machine& machine, int index) {
  uint32_t threads = machine.threads_per_block - index * kWarpSize;
  return threads >= kWarpSize ? kAllLanes : lane_bit(int(threads)) - 1;
}

void set_special_registers(WarpState& state) {
  const Machine& machine = state.machine;
  ThreadPosition at{
      .grid = machine.launch.grid,
      .block_size = machine.launch.block,
      .cluster_size = machine.cluster_size,
      .block = state.block.index,
      .thread_in_block = uint32_t(state.warp.index() * kWarpSize),
      .rank = state.block.rank,
      .sm = uint32_t(state.block.ordinal % machine.device.num_sms),
      .num_sms = machine.device.num_sms,
      .warps_per_sm = machine.device.warps_per_sm,
      .reserved_shared_start =
          cluster_address(state.block.rank, machine.shared_layout.reserved_start()),
      .dynamic_shared_bytes = machine.launch.shared_bytes,
      .total_shared_bytes = uint32_t(machine.shared_layout.used_bytes()),
  };
  for (const auto& [slot, special] : machine.program.special_registers) {
    if (!special.differs_by_lane) state.warp[slot].fill(special.read(at, special.axis));
  }
  for (const auto& [slot, values] : machine.lane_registers[state.warp.index()]) {
    state.warp[slot] = values;
  }
}

std::vector<std::pair<Slot, Lanes>> lane_registers_of(const Machine& machine, uint32_t warp) {
  std::vector<std::pair<Slot, Lanes>> registers;
  for (const auto& [slot, special] : machine.program.special_registers) {
    if (!special.differs_by_lane) continue;
    Lanes& values = registers.emplace_back(slot, Lanes{}).second;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      uint32_t thread = warp * kWarpSize + lane;
      values[lane] = special.read(
          {.thread = machine.thread_index(thread), .thread_in_block = thread}, special.axis);
    }
  }
  return registers;
}

// The output function of SplitMix64. It keeps 0.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

WarpState::WarpState(Block& block, int index)
    : machine(block.machine),
      block(block),
      first_actor((block.ordinal * machine.warps_per_block + index) * kActorsPerWarp),
      registers(machine.program.slots),
      doubts(machine.unwritten_lanes),
      warp(*this, registers.data(), doubts, index),
      flow(lanes_of_warp(machine, index)),
      ordering(first_actor, flow.live(), machine.launch.check) {
  const Program& program = machine.program;
  vectorized([&] {
    for (auto [slot, bits] : program.constants) registers[slot].fill(bits);
  });
  for (const SharedAddress& address : program.shared_addresses) {
    warp[address.slot].fill(cluster_address(block.rank, 0) +
                            machine.shared_layout.address_of(address));
  }
  set_special_registers(*this);
  enter_kernel(*this);
}

Block::Block(Cluster& cluster, uint32_t rank)
    : machine(cluster.machine),
      cluster(cluster),
      rank(rank),
      ordinal(cluster.index * machine.blocks_per_cluster + rank),
      index(machine.block_index(ordinal)),
      shared(machine.shared_layout.end(), kGarbage),
      live_warps(machine.warps_per_block) {
  if (machine.launch.check) doubts.resize(shared.size());
  // Cooperative groups clear only the bits that they use, so these bytes are not followed.
  if (machine.launch.check && machine.program.uses_reserved_shared) {
    doubts.set(machine.shared_layout.reserved_start(), kReservedSharedBytes);
  }
  warps.reserve(machine.warps_per_block);
  last_exits.reserve(machine.warps_per_block);
  for (uint32_t warp = 0; warp < machine.warps_per_block; ++warp) {
    warps.push_back(std::make_unique<WarpState>(*this, warp));
  }
}

const VectorClocks& Block::exited() {
  for (auto [warp, lanes] : last_exits) joined_exits.join(warp->ordering.release(lanes));
  last_exits.clear();
  return joined_exits;
}

void Released::narrow_to(const Block& to) {
  if (std::exchange(block, to.ordinal) != to.ordinal) offer[MemoryScope::block] = {};
  if (std::exchange(cluster, to.cluster.index) != to.cluster.index) {
    offer[MemoryScope::cluster] = {};
  }
}

Cluster::Cluster(Machine& machine, uint64_t index)
    : machine(machine),
      index(index),
      barrier_pending(machine.blocks_per_cluster * machine.threads_per_block) {
  for (uint32_t rank = 0; rank < machine.blocks_per_cluster; ++rank) {
    blocks.push_back(std::make_unique<Block>(*this, rank));
  }
}

Setup::Setup(const Program& program, const Launch& launch, Dim3 cluster_size,
             const GpuModel& device)
    : program(program),
      device(device),
      cluster_size(cluster_size),
      clusters(volume(launch.grid) / volume(cluster_size)),
      clusters_in_memory(kMaxThreadBytes / thread_bytes_of_block(program, launch.block) /
                         volume(cluster_size)),
      is_dependent(launch.check && (launch.is_dependent || program.awaits_grids)),
      tracking(launch.regions.size()) {
  if (!is_dependent || launch.history == nullptr) return;
  for (const Region& region : launch.regions) {
    earlier.recall(*launch.history, {region.data, region.size});
  }
}

Machine::Machine(Setup& setup, const Launch& launch, const LateWrites* known_late_writes,
                 Claims* claims)
    : setup(setup),
      program(setup.program),
      launch(launch),
      device(setup.device),
      cluster_size(setup.cluster_size),
      threads_per_block(volume(launch.block)),
      warps_per_block(warps_in(launch.block)),
      blocks_per_cluster(volume(cluster_size)),
      global(launch, setup.tracking, claims),
      shared_layout(program, launch, device),
      unstarted(0, setup.clusters),
      random_state(launch.seed),
      warned(program.code.size()),
      known_late_writes(known_late_writes) {
  if (const auto* window = global.window_at(kParameters)) {
    parameters = {window->regions[0].data, window->regions[0].size};
  }
  for (uint32_t warp = 0; warp < warps_per_block; ++warp) {
    lane_registers.push_back(lane_registers_of(*this, warp));
  }
  // The caller's own, which may keep a state, and belongs to the caller's thread.
  if (launch.poll && claims == nullptr) host.poll = std::cref(launch.poll);
  if (launch.profiles != nullptr) profiler.emplace(program);
  for (const Register& slot : program.registers) {
    unwritten_lanes.push_back(launch.check && slot.bits != 0 ? kAllLanes : 0);
  }
}

// SplitMix64. The standard library's distributions differ between implementations.
uint64_t Machine::random(uint64_t bound) {
  return scramble(random_state += 0x9e3779b97f4a7c15) % bound;
}

void Machine::reseed_for(uint64_t cluster) { random_state = launch.seed + scramble(cluster); }

Dim3 Machine::block_index(uint64_t ordinal) const {
  Dim3 clusters;
  for (int axis = 0; axis < 3; ++axis) clusters[axis] = launch.grid[axis] / cluster_size[axis];
  Dim3 cluster = unravel(ordinal / blocks_per_cluster, clusters);
  Dim3 index = unravel(ordinal % blocks_per_cluster, cluster_size);
  for (int axis = 0; axis < 3; ++axis) index[axis] += cluster[axis] * cluster_size[axis];
  return index;
}

Dim3 Machine::thread_index(uint32_t thread_in_block) const {
  return unravel(thread_in_block, launch.block);
}

uint64_t thread_bytes_of_block(const Program& program, const Dim3& block) {
  return program.slots * sizeof(Lanes) * warps_in(block) +
         program.routines[0].frame_bytes * volume(block);
}

}  // namespace ws::emulator
