#include "emulator/machine/reports.h"

#include <algorithm>
#include <set>

#include "emulator/machine/state.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

Unit unit_of(const Access& access) { return Unit(access.actor % kActorsPerWarp); }

ThreadId thread_of(const Machine& machine, const Access& access) {
  uint32_t warp = access.actor / kActorsPerWarp;
  int lane = access.lanes == 0 ? 0 : first_lane(access.lanes);
  return {machine.block_index(warp / machine.warps_per_block),
          machine.thread_index(warp % machine.warps_per_block * kWarpSize + lane)};
}

std::string advice_for(const Access& blamed, const Access& other) {
  const Access& late = other.is(Access::asynchronous) ? other : blamed;
  switch (unit_of(late)) {
    case Unit::threads:
      return blamed.is(Access::volatile_data) && other.is(Access::volatile_data)
                 ? "volatile orders nothing: put a barrier, or a fence and a flag, between the two"
             : blamed.is(Access::strong) && other.is(Access::strong)
                 ? "give both a scope that holds both threads"
                 : "put a barrier between the two, or make both atomic";
    case Unit::cp_async:
      return "a copy is done only after cp.async.wait_group, and other threads need a barrier too";
    case Unit::bulk_read:
      return "the buffer is free only after cp.async.bulk.wait_group.read by the issuing thread";
    case Unit::bulk_write:
      return "the data has arrived only after cp.async.bulk.wait_group, without .read";
    case Unit::wgmma:
      return "operands must be complete before wgmma, and are free only after wgmma.wait_group in "
             "every warp that reads them";
    case Unit::tensor_pipe:
      return "operands must be complete before a tcgen05.mma or cp, and it is done only after a "
             "tcgen05.commit by the same thread and a wait on that mbarrier";
    case Unit::tensor_transfers:
      return "a load is done only after tcgen05.wait::ld, a store after tcgen05.wait::st, and "
             "other warps need a barrier too";
    default:
      return "wait on the copy's mbarrier until the wait succeeds before using the data, and for "
             "all users before copying";
  }
}

// The same pair must give the same report whichever happened to run first. A thread's own access
// says more than a unit's, and the missing barrier belongs just before the later line.
bool is_better_to_blame(const Access& a, const Access& b) {
  if (a.is(Access::asynchronous) != b.is(Access::asynchronous)) return b.is(Access::asynchronous);
  return a.pc >= b.pc;
}

struct Waiter {
  // The likeliest cause comes first: those at a barrier mostly wait for others that are stuck.
  enum class Suspicion : uint8_t { running, waiting, diverged, at_barrier };

  Suspicion suspicion;
  Access access;
  std::string text;
  uint64_t address = 0;
  int warps = 1;
};

Waiter waiter_of(WarpState& state, const Path& path) {
  using enum Waiter::Suspicion;
  auto at = [&](Pc pc) {
    return Access{.actor = state.actor(Unit::threads), .lanes = path.lanes, .pc = pc};
  };
  if (path.wait) {
    return {path.wait->is_at_barrier ? at_barrier : waiting, at(path.pc - 1), path.wait->describe(),
            path.wait->address};
  }
  if (path.gathering) {
    return {diverged, at(path.pc), "waits for the rest of its warp at an .aligned instruction"};
  }
  if (const WarpState::Poll& poll = state.last_poll; path.yielded && poll.describe) {
    return {running, at(poll.pc), poll.describe(), poll.address};
  }
  auto runs_first = [&](const Path& other) {
    return !other.wait && !other.gathering && other.pc < path.pc;
  };
  if (std::any_of(state.flow.paths().begin(), state.flow.paths().end(), runs_first)) {
    return {diverged, at(path.pc), "has left a loop that other lanes of its warp are still in"};
  }
  return {running, at(path.pc), "is still running"};
}

// Warps that wait for the same thing at the same place are listed once.
std::vector<Waiter> find_waiters(Machine& machine) {
  std::vector<Waiter> waiters;
  auto add = [&](Waiter waiter) {
    auto same = std::find_if(waiters.begin(), waiters.end(), [&](const Waiter& other) {
      return other.access.pc == waiter.access.pc && other.text == waiter.text;
    });
    if (same == waiters.end()) return waiters.push_back(std::move(waiter));
    ++same->warps;
  };
  for (const auto& cluster : machine.resident) {
    for (const auto& block : cluster->blocks) {
      for (const auto& warp : block->warps) {
        for (const Path& path : warp->flow.paths()) add(waiter_of(*warp, path));
      }
    }
  }
  std::stable_sort(waiters.begin(), waiters.end(),
                   [](const Waiter& a, const Waiter& b) { return a.suspicion < b.suspicion; });
  return waiters;
}

std::string deed_of(const Waiter& waiter) {
  if (waiter.warps == 1) return waiter.text;
  return format("{}, as do threads of {} more warps", waiter.text, waiter.warps - 1);
}

std::string help_for_race(const Machine& machine, const Access& blamed, const Access& other) {
  Actor per_block = machine.warps_per_block * kActorsPerWarp;
  Actor first = blamed.actor / per_block, second = other.actor / per_block;
  std::string advice = advice_for(blamed, other);
  if (first == second || (blamed.is(Access::strong) && other.is(Access::strong))) return advice;
  if (first / machine.blocks_per_cluster == second / machine.blocks_per_cluster) {
    return advice +
           "; between the blocks of a cluster, barriers and fences need .cluster scope, so put "
           "fence.acq_rel.cluster before a plain arrival on an mbarrier and after the wait for it";
  }
  std::string handover =
      "between blocks, one access needs a release after it and the other an acquire before it: "
      "one block runs a barrier, then __threadfence() and an atomic write to a flag in one thread; "
      "the other loops until it sees the flag, then runs __threadfence() and a barrier "
      "(st.release and ld.acquire can replace the fences)";
  bool is_async = blamed.is(Access::asynchronous) || other.is(Access::asynchronous);
  return is_async ? format("{}; {}", advice, handover) : handover;
}

struct Wording {
  std::string problem;
  std::string help;
};

Wording wording_of(const Machine& machine, Conflict::Kind kind, const Access& blamed,
                   const Access& other) {
  switch (kind) {
    case Conflict::Kind::unfenced_write:
      return {" through the async proxy, with no proxy fence since it was written",
              "put fence.proxy.async after the write, before the barrier"};
    case Conflict::Kind::unfenced_load:
      return {
          ", and releases it before any store or branch needs the value, so the write "
          "can overtake the load",
          "put fence.proxy.async between the loads and the release"};
    case Conflict::Kind::stale:
      if (machine.program.code[blamed.pc].mnemonic.starts_with("ld")) {
        return {" by a non-coherent load, which may miss what this kernel writes",
                "use an ordinary load: ld.global.nc, __ldg and restrict are for data that the "
                "kernel does not write"};
      }
      return {" as a tensor map, with no tensormap fences since it was written",
              "put fence.proxy.tensormap::generic.release after the write, and its .acquire on "
              "this address before the copy, in the block that copies"};
    default:
      return {format(", and nothing orders that with another {}",
                     other.is(Access::writes) ? "write" : "read"),
              help_for_race(machine, blamed, other)};
  }
}

}  // namespace

Access as_issued(const Machine& machine, Access access) {
  if (access.pc < machine.program.code.size()) return access;
  const Issuer& issuer = machine.issuers[access.pc - machine.program.code.size()];
  Actor per_cluster = machine.blocks_per_cluster * machine.warps_per_block * kActorsPerWarp;
  access.actor = access.actor / per_cluster * per_cluster +
                 issuer.thread_in_cluster / kWarpSize * kActorsPerWarp +
                 access.actor % kActorsPerWarp;
  access.lanes = lane_bit(int(issuer.thread_in_cluster % kWarpSize));
  access.pc = issuer.pc;
  return access;
}

std::string_view verb_of(const Access& access) {
  if (!access.is(Access::writes)) return "reads";
  return access.is(Access::reads) ? "updates" : "writes";
}

std::string to_text(const NamedByte& byte) {
  if (byte.buffer.empty()) return "an address that belongs to no buffer";
  std::string text = format("byte {} of `{}`", byte.offset, byte.buffer);
  std::vector<std::string> aliases;
  aliases.reserve(byte.aliases.size());
  for (const NamedByte& alias : byte.aliases) aliases.push_back(to_text(alias));
  return aliases.empty() ? text : format("{} (also {})", text, join(aliases, ", "));
}

NamedByte name_shared_byte(Machine& machine, uint32_t offset) {
  // A negative index wraps round the offset's bits.
  constexpr int kSpareBits = 32 - kSharedOffsetBits;
  int64_t signed_offset = int32_t(offset << kSpareBits) >> kSpareBits;
  const Extent* extent = machine.shared_layout.nearest(signed_offset);
  if (extent == nullptr) return {};
  auto within = [&](const Extent& buffer) {
    return NamedByte{buffer.name, signed_offset - buffer.offset, buffer.bytes};
  };
  NamedByte byte = within(*extent);
  std::set<std::string_view> names{"", extent->name};
  for (const Extent& view : machine.shared_layout.views()) {
    bool holds = offset - view.offset < view.bytes;
    if (holds && names.insert(view.name).second) byte.aliases.push_back(within(view));
  }
  return byte;
}

NamedByte name_byte(Machine& machine, uint64_t address) {
  if (area_of(address) == Area::shared) return name_shared_byte(machine, address);
  const GlobalMemory::Window* window = machine.global.window_at(address);
  if (window == nullptr) return {};
  const Region* region = window->holding(address, 1);
  auto distance = [&](const Region& from) {
    return address < from.address ? from.address - address : address - from.address - from.size;
  };
  if (region == nullptr) region = &*std::ranges::min_element(window->regions, {}, distance);
  return {region->name, int64_t(address - region->address), region->size};
}

std::string describe_actor(const Machine& machine, const Access& access) {
  ThreadId id = thread_of(machine, as_issued(machine, access));
  std::string thread = format("thread {} of block {}", describe(id.thread), describe(id.block));
  switch (unit_of(access)) {
    case Unit::threads:
      return thread;
    case Unit::cp_async:
      return "a cp.async by " + thread;
    case Unit::bulk_read:
    case Unit::bulk_write:
      return "a bulk store by " + thread;
    case Unit::wgmma:
      return "a wgmma by " + thread;
    case Unit::tensor_pipe:
      return "a tcgen05 operation by " + thread;
    case Unit::tensor_transfers:
      return "the warp of " + thread;
    default:
      return "an asynchronous copy by " + thread;
  }
}

EmulationError blame(const Machine& machine, FaultKind kind, const Access& access,
                     const std::string& deed) {
  Access issued = as_issued(machine, access);
  EmulationError error(kind, format("{} {}", describe_actor(machine, issued), deed),
                       machine.program.places[issued.pc]);
  error.thread = thread_of(machine, issued);
  return error;
}

EmulationError blame(const Machine& machine, const Access& access, const Fault& fault) {
  Access narrowed = access;
  if (fault.lane >= 0) narrowed.lanes = lane_bit(fault.lane);
  EmulationError error = blame(machine, fault.kind, narrowed, fault.what());
  error.buffer = fault.buffer;
  return error;
}

Access current_access(const WarpState& state, LaneMask lanes) {
  return {state.actor(Unit::threads), lanes, state.ordering.now(), state.flow.pc()};
}

EmulationError blame(WarpState& state, const Fault& fault) {
  EmulationError error = blame(state.machine, current_access(state, state.flow.active()), fault);
  int lane = fault.lane >= 0 ? fault.lane : first_lane(state.flow.active());
  if (state.stacks.empty() || state.stacks[lane].calls.empty()) return error;
  const std::vector<CallFrame>& calls = state.stacks[lane].calls;
  const Program& program = state.machine.program;
  error.notes.push_back(
      {error.place, format("inside {}", program.routines[calls.back().routine].name)});
  error.place = program.places[calls.front().call_site];
  return error;
}

Note note_on(const Machine& machine, const Access& access, const std::string& deed) {
  return {machine.program.places[as_issued(machine, access).pc],
          format("{} {}", describe_actor(machine, access), deed)};
}

EmulationError conflict_error(const Machine& machine, const Access& access,
                              const Conflict& conflict, const NamedByte& byte) {
  return conflict_error(machine, access, conflict, to_text(byte), byte.buffer);
}

EmulationError conflict_error(const Machine& machine, const Access& access,
                              const Conflict& conflict, const std::string& where,
                              const std::string& buffer) {
  using Kind = Conflict::Kind;
  Access blamed = as_issued(machine, access);
  Access other = as_issued(machine, conflict.other);
  if ((conflict.kind == Kind::unordered || conflict.kind == Kind::unfenced_load) &&
      !is_better_to_blame(blamed, other)) {
    std::swap(blamed, other);
  }
  bool is_async = blamed.is(Access::asynchronous) || other.is(Access::asynchronous) ||
                  machine.program.code[blamed.pc].mnemonic.ends_with("tensor");
  Wording wording = wording_of(machine, conflict.kind, blamed, other);
  EmulationError error = blame(machine, is_async ? FaultKind::async_hazard : FaultKind::race,
                               blamed, format("{} {}{}", verb_of(blamed), where, wording.problem));
  error.buffer = buffer;
  error.notes.push_back(note_on(machine, other, format("{} it", verb_of(other))));
  error.help = wording.help;
  return error;
}

void warn_once(Machine& machine, const Access& access, const std::string& message) {
  Pc pc = as_issued(machine, access).pc;
  if (!machine.host.warn || machine.warned[pc]) return;
  const std::vector<Place>& places = machine.program.places;
  const Place& place = places[pc];
  machine.warned[pc] = true;
  // An unrolled loop makes many instructions of one line.
  for (Pc other = 0; other < places.size() && place.line != 0; ++other) {
    if (places[other].line != place.line || places[other].file != place.file) continue;
    machine.warned[other] = true;
  }
  machine.host.warn({place, message});
}

void warn_unless_strict(WarpState& state, FaultKind kind, const std::string& deed,
                        const std::string& help) {
  Machine& machine = state.machine;
  if (!machine.launch.check) return;
  EmulationError error = blame(state, Fault(kind, deed));
  error.help = help;
  if (machine.launch.strict) return machine.findings.add(error);
  state.warp.warn(format("{}: {}", error.what(), help));
}

void report_exited_block(Block& owner, const Access& access, uint32_t offset) {
  FaultKind kind = access.is(Access::asynchronous) ? FaultKind::async_hazard : FaultKind::race;
  owner.machine.findings.add({kind, Pc{access.pc}, ~2U}, [&] {
    NamedByte byte = name_shared_byte(owner.machine, offset);
    EmulationError error = blame(owner.machine, kind, access,
                                 format("{} {} in block {}, which may have exited", verb_of(access),
                                        byte, describe(owner.index)));
    error.buffer = byte.buffer;
    error.help =
        "a block must outlast all use of its shared memory: wait for copies into it, and "
        "end with a cluster barrier if other blocks use it. A .relaxed barrier covers no store, "
        "and a load only once a store or a branch has needed its value";
    return error;
  });
}

EmulationError stuck_error(Machine& machine, FaultKind kind, const std::string& cause) {
  constexpr size_t kMaxListed = 8;
  std::vector<Waiter> waiters = find_waiters(machine);
  if (waiters.empty()) return {kind, cause, {}};
  const Waiter& first = waiters.front();
  EmulationError error =
      blame(machine, kind, first.access, format("{}; {}", deed_of(first), cause));
  error.buffer = name_byte(machine, first.address).buffer;
  for (size_t i = 1; i < std::min(waiters.size(), kMaxListed); ++i) {
    error.notes.push_back(
        {machine.program.places[waiters[i].access.pc],
         format("{} {}", describe_actor(machine, waiters[i].access), deed_of(waiters[i]))});
  }
  return error;
}

}  // namespace ws::emulator
