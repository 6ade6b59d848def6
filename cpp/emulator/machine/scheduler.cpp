#include "emulator/machine/scheduler.h"

#include <algorithm>
#include <bit>
#include <set>

#include "emulator/machine/barriers.h"
#include "emulator/machine/doubt_flow.h"
#include "emulator/machine/reports.h"
#include "emulator/machine/state.h"
#include "emulator/machine/wgmma_unit.h"
#include "emulator/wide_vectors.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

using Gate = WarpState::Gate;

constexpr uint64_t kShortestTurn = 16;
constexpr uint64_t kTurnSpread = 512;
constexpr uint64_t kStepsBetweenPolls = 1 << 12;
// Rounds of unanswered polling before more clusters start.
constexpr uint64_t kPatience = 8;
// Rounds for which a strong access may be held back while other warps move, or nothing changes.
constexpr uint64_t kLongestHold = 16;
// How many clusters start together if they communicate: at least two, and within both of these.
constexpr uint64_t kBatchClusters = 8;
constexpr uint64_t kBatchWarps = 64;
// How often a loop may see an mbarrier time out, with nothing else going on, before a report.
constexpr uint64_t kMaxIdleRounds = 1 << 14;

LaneMask passing_lanes(Warp& warp, const Predicate& guard) {
  LaneMask lanes = vectorized([&values = warp[guard.slot]] {
    uint64_t bits = 0;
    for (uint64_t lane = 0; lane < kWarpSize; ++lane) bits |= (values[lane] & 1) << lane;
    return bits;
  });
  return guard.negated ? ~lanes : lanes;
}

bool follows_loads(const Program& program) {
  return program.fills_shared_asynchronously || program.loads_tensor_memory ||
         program.has_relaxed_cluster_barrier;
}

void run_checked(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  if (!state.meetings.empty()) note_work_beside_barriers(state, instruction, lanes);
  if (!follows_loads(state.machine.program)) return run_following_doubts(state, instruction, lanes);
  Time start = state.ordering.now();
  state.loads.pass(instruction, start);
  run_following_doubts(state, instruction, lanes);
  if (!instruction.loads_on_chip) return;
  state.loads.issue(instruction, start, state.ordering.now());
  state.ordering.tick();
}

void run_instruction(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  if (instruction.needs_whole_warp && lanes != kAllLanes) {
    throw Fault(FaultKind::deadlock,
                format("runs an .aligned instruction with only {} lanes of its warp",
                       std::popcount(lanes)));
  }
  if (watches_registers(state.wgmma) && !admit_beside_wgmma(state, instruction, lanes)) return;
  if (state.machine.launch.check) return run_checked(state, instruction, lanes);
  instruction.run(state.warp, lanes);
}

// Strong accesses do not race, so only the schedule shows a mistake among them. A loop that spins
// is never held back: it looks after every write, and leaves as early as it can.
bool is_held_at(WarpState& state, const Instruction& instruction) {
  if (!instruction.is_strong || instruction.spins) return false;
  state.gate = state.gate == Gate::open && state.machine.holds_warps ? Gate::held : Gate::open;
  return state.gate == Gate::held;
}

// Runs the simple instructions that come next, which need none of the other checks.
uint64_t run_simple(WarpState& state, uint64_t budget) {
  const Instruction* code = state.machine.program.code.data();
  ControlFlow& flow = state.flow;
  const Path& path = flow.running();
  uint64_t steps = 0;
  do {
    const Instruction& instruction = code[path.pc];
    flow.begin_instruction(path.lanes);
    run_following_doubts(state, instruction, path.lanes);
  } while (++steps < budget && flow.may_continue() && code[path.pc].is_simple);
  return steps;
}

// Runs the chosen path for at most `budget` instructions, and returns how many it ran.
uint64_t run_path(WarpState& state, uint64_t budget) {
  const std::vector<Instruction>& code = state.machine.program.code;
  ControlFlow& flow = state.flow;
  Path& path = flow.running();
  std::optional<Profiler>& profiler = state.machine.profiler;
  bool is_watched =
      profiler || (state.machine.launch.check && follows_loads(state.machine.program));
  uint64_t steps = 0;
  do {
    const Instruction& instruction = code[path.pc];
    if (instruction.is_simple && !is_watched && !watches_registers(state.wgmma)) {
      steps += run_simple(state, budget - steps);
      continue;
    }
    LaneMask lanes = path.lanes;
    if (instruction.joins) doubt_selected_results(state, *instruction.joins, lanes);
    LaneMask doubtful = 0;
    if (instruction.guard) {
      doubtful = lanes & state.doubts.lanes(instruction.guard->slot);
      lanes &= passing_lanes(state.warp, *instruction.guard);
    }
    if (instruction.gathers && lanes != 0 && path.lanes != flow.live()) {
      path.gathering = true;
      break;
    }
    if (lanes != 0 && is_held_at(state, instruction)) break;
    flow.begin_instruction(lanes);
    ++steps;
    bool is_lanewise = instruction.flow != Instruction::Flow::stops;
    if (instruction.guard && !is_lanewise) {
      state.loads.use(instruction.guard->slot, state.ordering.now());
    }
    if (doubtful != 0 && !is_lanewise && !instruction.selects_until) {
      report_doubtful_guard(state, instruction, doubtful);
    }
    LaneMask reached = path.lanes;
    size_t request = profiler ? profiler->begin_request() : 0;
    if (lanes != 0) run_instruction(state, instruction, lanes);
    if (profiler) profiler->end_instruction(request, flow.pc(), reached, lanes);
    if (doubtful != 0 && is_lanewise) doubt_guarded_results(state, instruction, doubtful);
  } while (steps < budget && flow.may_continue());
  flow.put_back();
  return steps;
}

uint64_t fingerprint(const WarpState& state) {
  auto hash_of = [](const auto& items) {
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(items[0])});
  };
  uint64_t hash = hash_of(state.registers) + state.first_actor;
  for (const ThreadStack& stack : state.stacks) hash = hash * 31 + hash_of(stack.local);
  for (const Path& path : state.flow.paths()) hash += (uint64_t{path.pc} + 1) * path.lanes << 8;
  return hash;
}

uint64_t clusters_on_the_device(const Machine& machine) {
  uint64_t blocks = machine.device.resident_ctas(
      {machine.warps_per_block, machine.shared_layout.used_bytes(), machine.launch.registers});
  return std::max<uint64_t>(blocks / machine.blocks_per_cluster, 1);
}

class Scheduler {
 public:
  explicit Scheduler(Machine& machine)
      : machine_(machine),
        capacity_(std::min(clusters_on_the_device(machine), machine.setup.clusters_in_memory)) {}

  void run() {
    while (!machine_.resident.empty() || start_batch()) {
      run_round();
      if (machine_.findings.is_full()) return;
      std::erase_if(machine_.resident, [&](const auto& cluster) { return retire(*cluster); });
      help_pollers();
      if (progress_ != Progress::busy && !machine_.activity.changed_anything) {
        pass_idle_round();
      } else {
        idle_rounds_ = still_rounds_ = 0;
        machine_.timing_out = false;
      }
    }
    machine_.findings.note_end_of_kernel();
  }

 private:
  // The most that a warp did in this round. One that is busy used up its turn.
  enum class Progress : uint8_t { none, polled, moved, busy };

  bool can_start_more() const {
    return !machine_.unstarted.empty() && machine_.resident.size() < capacity_;
  }

  void start(uint64_t cluster) {
    machine_.resident.push_back(std::make_unique<Cluster>(machine_, cluster));
    machine_.activity.changed_anything = true;
  }

  // The lowest, since a kernel may count on those having started.
  bool start_clusters(size_t count) {
    if (!can_start_more()) return false;
    for (; count != 0 && can_start_more(); --count) start(machine_.unstarted.take_lowest());
    return true;
  }

  // Without strong accesses, a race between clusters is found in any order.
  bool start_batch() {
    if (!machine_.program.blocks_communicate) {
      if (!start_clusters(1)) return false;
      // Its schedule must not depend on which clusters this thread ran before it.
      machine_.reseed_for(machine_.resident.front()->index);
      progress_ = Progress::none;
      rounds_held_ = 0;
      return true;
    }
    uint64_t count = std::clamp<uint64_t>(
        kBatchWarps / machine_.warps_per_block / machine_.blocks_per_cluster, 2, kBatchClusters);
    ClusterQueue& queue = machine_.unstarted;
    for (; count != 0 && can_start_more(); --count) {
      start(queue.take_from_wave(machine_.random(queue.open_wave(capacity_))));
    }
    return !machine_.resident.empty();
  }

  bool retire(const Cluster& cluster) {
    auto has_exited = [](const auto& block) { return block->has_exited(); };
    if (!cluster.events.empty() ||
        !std::all_of(cluster.blocks.begin(), cluster.blocks.end(), has_exited)) {
      return false;
    }
    if (machine_.launch.check) {
      std::vector<bool>& silent = machine_.silent_clusters;
      silent.resize(std::max<size_t>(silent.size(), cluster.index + 1));
      silent[cluster.index] = cluster.is_silent;
    }
    return true;
  }

  template <class Visit>
  void for_live_warps(const Visit& visit) {
    for (const auto& cluster : machine_.resident) {
      for (const auto& block : cluster->blocks) {
        for (const auto& warp : block->warps) {
          if (warp->flow.live() != 0) visit(*warp);
        }
      }
    }
  }

  void run_round() {
    ++machine_.round;
    machine_.activity = {};
    for (const auto& cluster : machine_.resident) run_events(*cluster);
    order_.clear();
    for_live_warps([&](WarpState& warp) {
      order_.push_back(&warp);
      std::swap(order_.back(), order_[machine_.random(order_.size())]);
    });
    admit_strong_accesses();
    for (WarpState* warp : order_) {
      if (warp->gate != Gate::held) take_turn(*warp);
    }
  }

  // Once the other warps have got as far as they can, a few of those held go on, by the seed. The
  // last of them go one at a time, so that each gap between two accesses is seen.
  void admit_strong_accesses() {
    machine_.holds_warps = idle_rounds_ < kLongestHold;
    bool has_moved = std::exchange(progress_, Progress::none) >= Progress::moved;
    if (has_moved && machine_.holds_warps && ++rounds_held_ < kLongestHold) return;
    rounds_held_ = 0;
    auto count = std::ranges::count(order_, Gate::held, &WarpState::gate);
    if (machine_.holds_warps) count = (count + 3) / 4;
    for (WarpState* warp : order_) {
      if (warp->gate == Gate::held && count-- > 0) warp->gate = Gate::admitted;
    }
  }

  void run_events(Cluster& cluster) {
    while (!cluster.events.empty() && cluster.events.begin()->first <= machine_.round) {
      cluster.events.extract(cluster.events.begin()).mapped()();
      machine_.activity.changed_anything = true;
      count_steps(1);
    }
  }

  void take_turn(WarpState& state) {
    uint64_t budget = kShortestTurn + machine_.random(kTurnSpread);
    uint64_t steps = 0;
    bool resumes = state.gate == Gate::admitted;
    try {
      if (!resumes) state.flow.begin_turn();
      while (steps < budget && state.gate != Gate::held && state.flow.choose_path()) {
        steps += run_path(state, budget - steps);
      }
    } catch (const Fault& fault) {
      throw blame(state, fault);
    }
    if (steps != 0) {
      bool has_moved = resumes || std::ranges::none_of(state.flow.paths(), &Path::yielded);
      progress_ = std::max(progress_, steps == budget ? Progress::busy
                                      : has_moved     ? Progress::moved
                                                      : Progress::polled);
    }
    count_steps(steps + 1);
    state.block.steps += steps;
    if (state.block.steps > machine_.launch.max_steps) {
      EmulationError error = stuck_error(
          machine_, FaultKind::step_limit,
          format("a block has passed the limit of {} steps", machine_.launch.max_steps));
      error.help = "if the kernel does end, raise max_steps";
      throw EmulationError(error);
    }
  }

  void count_steps(uint64_t steps) {
    steps_since_poll_ += steps;
    if (steps_since_poll_ < kStepsBetweenPolls || !machine_.host.poll) return;
    steps_since_poll_ = 0;
    machine_.host.poll();
  }

  // If every cluster polls, what they wait for may be up to one that has not started. Doubling
  // keeps the time that a grid-wide barrier takes in step with the grid.
  void help_pollers() {
    bool all_wait = true;
    for (const auto& cluster : machine_.resident) {
      if (std::exchange(cluster->has_polled, false)) ++cluster->unanswered_rounds;
      if (machine_.activity.signalled_globally) cluster->unanswered_rounds = 0;
      all_wait &= cluster->unanswered_rounds >= kPatience;
    }
    if (all_wait && !machine_.resident.empty()) start_clusters(machine_.resident.size());
  }

  bool skip_to_next_event() {
    std::optional<uint64_t> next;
    for (const auto& cluster : machine_.resident) {
      if (cluster->events.empty()) continue;
      next = std::min(next.value_or(~0ULL), cluster->events.begin()->first);
    }
    // Warps that are still moving, from barrier to barrier, must stay ahead of the event.
    if (next && progress_ == Progress::none) machine_.round = *next - 1;
    return next.has_value();
  }

  // Memory has not changed, so a warp that is in a state it has been in before is going in circles.
  // Looking is slow, so it is done for a few rounds at ever longer intervals.
  bool every_warp_repeats_itself() {
    constexpr uint64_t kRoundsWatched = 8;
    uint64_t since_interval = idle_rounds_ - std::bit_floor(idle_rounds_);
    if (idle_rounds_ < 4 * kRoundsWatched || since_interval >= kRoundsWatched) return false;
    if (since_interval == 0) fingerprints_.clear();
    bool repeats = true;
    for_live_warps(
        [&](WarpState& warp) { repeats &= !fingerprints_.insert(fingerprint(warp)).second; });
    return repeats;
  }

  void pass_idle_round() {
    if (skip_to_next_event()) return;
    if (idle_rounds_++ == 0) idle_polled_memory_ = idle_polled_mbarrier_ = false;
    idle_polled_memory_ |= machine_.activity.polled_memory;
    idle_polled_mbarrier_ |= machine_.activity.polled_mbarrier;
    // One still round proves little: it may have let a warp be counted at a barrier.
    bool ran = progress_ != Progress::none;
    still_rounds_ = ran ? 0 : still_rounds_ + 1;
    machine_.timing_out = still_rounds_ > 1 || (ran && idle_rounds_ % kPatience == 0);
    if (still_rounds_ > 3) report_deadlock();
    if (!idle_polled_memory_ && !idle_polled_mbarrier_) return;

    bool in_circles = every_warp_repeats_itself();
    if (!idle_polled_memory_ && (in_circles || idle_rounds_ > kMaxIdleRounds)) report_deadlock();
    if (in_circles && !start_clusters(machine_.resident.size())) report_endless_polling();
  }

  [[noreturn]] void report_deadlock() {
    throw stuck_error(machine_, FaultKind::deadlock, "no thread can make progress");
  }

  [[noreturn]] void report_endless_polling() {
    EmulationError error =
        stuck_error(machine_, FaultKind::step_limit,
                    "nothing is left to change it, so the loop would pass any step limit");
    if (!machine_.unstarted.empty()) {
      error.help =
          format("the {} holds at most {} of these blocks at once, and the rest cannot start",
                 capacity_ < clusters_on_the_device(machine_) ? "emulator" : machine_.device.name,
                 capacity_ * machine_.blocks_per_cluster);
    }
    throw EmulationError(error);
  }

  Machine& machine_;
  uint64_t capacity_;
  std::vector<WarpState*> order_;
  uint64_t steps_since_poll_ = 0;

  Progress progress_ = Progress::none;
  // The rounds since a strong access was admitted.
  uint64_t rounds_held_ = 0;
  // Rounds in a row in which nothing changed, and in which nothing even ran.
  uint64_t idle_rounds_ = 0;
  uint64_t still_rounds_ = 0;
  bool idle_polled_memory_ = false;
  bool idle_polled_mbarrier_ = false;
  std::set<uint64_t> fingerprints_;
};

}  // namespace

void run_grid(Machine& machine) {
  try {
    Scheduler(machine).run();
  } catch (const EmulationError& error) {
    machine.findings.add(error);
  }
}

}  // namespace ws::emulator
