// The state of a launch in progress: a machine holds clusters, which hold blocks, which hold warps.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "emulator/check/late_writes.h"
#include "emulator/check/loads_in_flight.h"
#include "emulator/check/ordering.h"
#include "emulator/check/registers_in_flight.h"
#include "emulator/check/shadow.h"
#include "emulator/decode/program.h"
#include "emulator/findings.h"
#include "emulator/launch.h"
#include "emulator/machine/async_queue.h"
#include "emulator/machine/cluster_queue.h"
#include "emulator/machine/control_flow.h"
#include "emulator/machine/doubt_sources.h"
#include "emulator/machine/global_memory.h"
#include "emulator/machine/profiler.h"
#include "emulator/machine/shared_layout.h"
#include "emulator/machine/tensor_state.h"

namespace ws::emulator {

struct BarrierRound;
struct Block;
struct Cluster;
struct Machine;
struct Meeting;

// A NaN in every floating-point format, so that unwritten memory shows even with checks off.
inline constexpr std::byte kGarbage{0xff};

// The actors that belong to each warp.
enum class Unit : uint8_t {
  threads,
  cp_async,
  // A bulk store's two sides, which can be waited for separately.
  bulk_read,
  bulk_write,
  wgmma,
  // See tensor_unit.h.
  tensor_pipe,
  tensor_transfers,
  // Each lane stands for the copies that complete on one of the block's mbarriers.
  mbarriers,
};

// One lane's call to a device function.
struct CallFrame {
  Pc call_site = 0;
  uint32_t routine = 0;
  size_t caller_local_bytes = 0;
  std::vector<CallValue> results;
  // The routine's registers, if it was already active.
  std::vector<std::pair<uint64_t, Doubt>> saved;
};

struct ThreadStack {
  std::vector<std::byte> local;
  MemoryDoubts doubts;
  std::vector<CallFrame> calls;
};

struct WgmmaState {
  AsyncQueue queue;
  RegistersInFlight registers;
  bool ever_fenced = false;
  // Compilers sink register accesses below a `wgmma.fence`, but never past a wait as well. So
  // only those that follow a wait count as unfenced.
  bool waited_since_fence = false;
  std::vector<bool> used_since_wait;
  // The warp's time when it issued the last operation that has run.
  Time last_run_issued_at = 0;
};

struct WarpState : Recycled {
  WarpState(Block& block, int index);

  Actor actor(Unit unit) const { return first_actor + Actor(unit); }

  Machine& machine;
  Block& block;
  Actor first_actor;
  RecycledVector<Lanes> registers;
  RegisterDoubts doubts;
  Warp warp;
  ControlFlow flow;
  WarpOrdering ordering;
  LoadsInFlight loads;
  // One for each lane, or none if the program has no use for them.
  std::vector<ThreadStack> stacks;
  // Collectives that some lanes have reached.
  std::vector<std::shared_ptr<Meeting>> meetings;

  AsyncQueue cp_async;
  AsyncQueue bulk_stores;
  // The last bulk store of each lane, until a wait has covered it.
  std::map<int, std::pair<Time, Pc>> unawaited_bulk_stores;
  WgmmaState wgmma;
  WarpTensorState tensor;
  // Each thread's registers, once `setmaxnreg` has set their number.
  std::optional<int> register_budget;
  // An instruction that another warp of the warpgroup has run and this one has not.
  struct Owed {
    Access access;
    int operand = 0;
  };
  std::list<Owed> owed_wgmmas;
  std::list<Owed> owed_register_counts;

  // Lanes that have arrived in the cluster barrier's current round, and lanes yet to wait for it.
  LaneMask cluster_arrived = 0;
  LaneMask cluster_unawaited = 0;
  // Before a strong access a warp is held, until the scheduler admits that access.
  enum class Gate : uint8_t { open, held, admitted } gate = Gate::open;
  // Its last `mbarrier.try_wait` reached its time limit.
  bool has_timed_out = false;
  Time last_mbarrier_arrival = 0;
  // What it last looked for in vain, for the report on a loop that never ends.
  struct Poll {
    Pc pc = 0;
    uint64_t address = 0;
    std::function<std::string()> describe;
  } last_poll;
};

struct Mbarrier {
  int64_t expected = 0;
  int64_t pending = 0;
  int64_t pending_bytes = 0;
  // How many phases have completed.
  uint64_t phase = 0;
  bool valid = false;

  Access initialization;
  // Copies that complete on it are charged to this lane of this actor, at this time.
  Actor actor = 0;
  LaneMask lane = 0;
  Time time = 0;
  // What arrivals from its own block, and from others, have released: so far, and when the last
  // phase completed.
  Offer arrived;
  Offer completed;
  // The arrivals of the open phase, and of the two before it.
  std::array<std::vector<Access>, 3> arrivals;
  // The waits that have succeeded while this phase is open.
  std::vector<Access> waits;
};

struct Block : Recycled {
  Block(Cluster& cluster, uint32_t rank);

  bool has_exited() const { return live_warps == 0; }
  // What threads knew and had done when they exited.
  const VectorClocks& exited();

  Machine& machine;
  Cluster& cluster;
  uint32_t rank;
  // Counted cluster by cluster.
  uint64_t ordinal;
  Dim3 index;
  std::vector<std::byte> shared;
  Shadow shadow;
  MemoryDoubts doubts;
  BlockTensorState tensor;
  std::vector<std::unique_ptr<WarpState>> warps;
  uint32_t live_warps;
  uint64_t steps = 0;

  // The round in progress at each named barrier, and the last that completed.
  std::array<std::shared_ptr<BarrierRound>, 16> barriers;
  std::array<std::shared_ptr<BarrierRound>, 16> last_rounds;
  // For each tensor map in global memory, the acquiring fences and the writes that each covers.
  std::map<uint64_t, std::vector<std::pair<Access, VectorClock>>> acquired_maps;
  // By offset.
  std::unordered_map<uint32_t, Mbarrier> mbarriers;
  Time mbarrier_time = 0;
  // The addresses at which its threads have found a release, and used the value.
  std::unordered_set<uint64_t> watched_flags;
  // It has run `griddepcontrol.launch_dependents`, and did so before any `griddepcontrol.wait`.
  bool has_launched_dependents = false;
  bool lets_dependents_pass = false;

  // See `exited()`, which adds the last lanes of each warp only when it is asked.
  VectorClocks joined_exits;
  RecycledVector<std::pair<WarpState*, LaneMask>> last_exits;
  // The last access to this block's memory by each instruction of each thread of another block,
  // with its offset.
  using RemoteUses = std::map<std::tuple<Actor, LaneMask, Pc>, std::pair<Access, uint32_t>>;
  RemoteUses remote_accesses;
  // Likewise for arrivals on its mbarriers.
  RemoteUses remote_arrivals;
};

// What strong writes to one address have released.
struct Released {
  Offer offer;
  // The block and the cluster that the narrower scopes of the offer are for.
  uint64_t block = 0;
  uint64_t cluster = 0;

  // Drops what is not offered to `to`.
  void narrow_to(const Block& to);
};

struct Cluster : Recycled {
  Cluster(Machine& machine, uint64_t index);

  Machine& machine;
  uint64_t index;
  std::vector<std::unique_ptr<Block>> blocks;
  // Asynchronous work, by the round in which it happens.
  std::multimap<uint64_t, std::function<void()>> events;
  // tcgen05 operations in the order of their issue, and the warps that have issued any.
  AsyncQueue tensor_pipe;
  std::vector<const WarpState*> pipe_users;
  // By generic address, for the blocks' shared memory.
  std::unordered_map<uint64_t, Released> released;
  // Until it releases to the whole device, no other cluster can come to know of its accesses.
  bool is_silent = true;
  // Whether it has polled global memory in this round, and in how many since anything signalled.
  bool has_polled = false;
  uint64_t unanswered_rounds = 0;

  // Threads that `barrier.cluster` still waits for, and what it has gathered, as in `Mbarrier`.
  uint32_t barrier_pending = 0;
  VectorClocks barrier_arrived;
  VectorClocks barrier_completed;

  DoubtSources doubt_sources;
};

struct Issuer {
  Pc pc;
  uint32_t thread_in_cluster;

  auto operator<=>(const Issuer&) const = default;
};

// What every run of a launch has in common, and every thread of a run.
struct Setup {
  // `cluster_size` overrides the launch's.
  Setup(const Program& program, const Launch& launch, Dim3 cluster_size, const GpuModel& device);

  const Program& program;
  const GpuModel& device;
  Dim3 cluster_size;
  // In the grid, and how many may be resident for the host's sake.
  uint64_t clusters;
  uint64_t clusters_in_memory;
  // Whether accesses are checked against `griddepcontrol.wait`.
  bool is_dependent;
  EarlierAccesses earlier;
  Tracking tracking;
};

// One run of a launch, or one thread's part in it.
struct Machine {
  // A second run knows the late writes of the first. Threads that share a run share its `claims`.
  Machine(Setup& setup, const Launch& launch, const LateWrites* known_late_writes, Claims* claims);

  // A seeded number below `bound`.
  uint64_t random(uint64_t bound);
  // From here on, the numbers depend only on the seed and on this cluster's index.
  void reseed_for(uint64_t cluster);
  // The coordinates of the block that comes `ordinal`th, counting cluster by cluster.
  Dim3 block_index(uint64_t ordinal) const;
  Dim3 thread_index(uint32_t thread_in_block) const;

  const Setup& setup;
  const Program& program;
  const Launch& launch;
  const GpuModel& device;
  Dim3 cluster_size;
  uint32_t threads_per_block;
  uint32_t warps_per_block;
  uint32_t blocks_per_cluster;
  // For each warp of a block, the special registers that differ by lane. No block has others.
  std::vector<std::vector<std::pair<Slot, Lanes>>> lane_registers;

  // As in `Launch`, but for this run.
  struct Host {
    std::function<void(std::string_view)> print;
    std::function<void(const Note&)> warn;
    std::function<void()> poll;
  } host;
  std::optional<Profiler> profiler;

  GlobalMemory global;
  std::span<const std::byte> parameters;
  SharedLayout shared_layout;
  // By address, for global memory.
  std::unordered_map<uint64_t, Released> released;

  std::vector<std::unique_ptr<Cluster>> resident;
  ClusterQueue unstarted;
  // As `Observer::silent_clusters`.
  std::vector<bool> silent_clusters;
  uint64_t round = 0;
  uint64_t clock_readings = 0;
  uint64_t random_state;
  std::vector<bool> warned;
  Findings findings;
  // Checked accesses so far.
  uint64_t accesses = 0;
  LateWrites late_writes;
  const LateWrites* known_late_writes;
  // Some block holds the next launch back until the launches before this one have ended.
  bool follows_earlier_launches = false;
  // The buffers that have drawn a warning for use before `griddepcontrol.wait`.
  std::set<const GlobalMemory::Window*> used_early;
  // The doubtful lanes of each slot when a warp starts.
  std::vector<LaneMask> unwritten_lanes;
  // A copy is charged to its mbarrier, and has an index into this, past the end of the code, for a
  // pc. It says which thread of the cluster issued it, and where.
  std::vector<Issuer> issuers;
  std::map<Issuer, Pc> issuer_sites;

  // What happened in this round, from which the scheduler tells whether the machine is stuck.
  struct Activity {
    bool changed_anything = false;
    bool signalled_globally = false;
    bool polled_memory = false;
    bool polled_mbarrier = false;
  } activity;
  // Nothing else can happen, so every `mbarrier.try_wait` reaches its time limit.
  bool timing_out = false;
  // Whether a warp is held before a strong access.
  bool holds_warps = true;
};

// What the threads of all resident clusters may take.
inline constexpr uint64_t kMaxThreadBytes = uint64_t{4} << 30;

// The host memory that a block's threads start with: their registers and local memory.
uint64_t thread_bytes_of_block(const Program& program, const Dim3& block);

}  // namespace ws::emulator
