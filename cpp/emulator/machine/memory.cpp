#include "emulator/machine/memory.h"

#include <cstring>
#include <utility>

#include "emulator/machine/reports.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

struct Request {
  uint64_t address;
  uint64_t size;
  bool writes;
  bool is_strong;
  int lane;

  std::string deed(const NamedByte& byte) const {
    return format("{} {} byte{} at {}", writes ? "writes" : "reads", size, size == 1 ? "" : "s",
                  byte);
  }

  [[noreturn]] void out_of_bounds(const NamedByte& byte) const {
    std::string extent =
        byte.buffer.empty() ? "" : format(", which has {} bytes", byte.buffer_bytes);
    throw Fault(FaultKind::out_of_bounds, deed(byte) + extent, lane, byte.buffer);
  }

  [[noreturn]] void refuse(FaultKind kind, const NamedByte& byte, const std::string& why) const {
    throw Fault(kind, format("{}, {}", deed(byte), why), lane, byte.buffer);
  }
};

Location locate_global(Machine& machine, const Request& request) {
  GlobalMemory::Window* window = machine.global.window_at(request.address);
  const Region* region =
      window == nullptr ? nullptr : window->holding(request.address, request.size);
  if (region == nullptr) request.out_of_bounds(name_byte(machine, request.address));
  if (request.writes && !region->writable) {
    request.refuse(FaultKind::out_of_bounds, name_byte(machine, request.address),
                   "which is read-only");
  }
  Location location = global_location(machine.global, *window, *region, request.address,
                                      request.writes, request.is_strong);
  if (request.writes || location.shadow != nullptr) {
    machine.global.claim({location.data, request.size}, request.writes);
  }
  return location;
}

Location locate_shared(Block& block, const Request& request, bool any_block) {
  Machine& machine = block.machine;
  auto address = uint32_t(request.address);
  uint32_t rank = address >> kSharedOffsetBits;
  uint32_t offset = cluster_address(0, address);
  if (!machine.shared_layout.holds(offset, request.size)) {
    request.out_of_bounds(name_shared_byte(machine, offset));
  }
  // An address that was computed from a bare offset has rank 0 in any block.
  if (any_block ? rank >= machine.blocks_per_cluster : rank != block.rank && rank != 0) {
    request.refuse(FaultKind::out_of_bounds, name_shared_byte(machine, offset),
                   any_block
                       ? format("in block {} of a cluster of {}", rank, machine.blocks_per_cluster)
                       : format("in block {} of the cluster, which needs .shared::cluster", rank));
  }
  return shared_location(any_block ? *block.cluster.blocks[rank] : block, offset);
}

Location locate_in(WarpState& state, Space space, const Request& request) {
  Area area = area_of(request.address);
  if (space == Space::generic && area == Area::shared) space = Space::cluster;
  if (space == Space::shared || space == Space::cluster) {
    return locate_shared(state.block, request, space == Space::cluster);
  }
  if (space == Space::local || (space == Space::generic && area == Area::local)) {
    uint64_t offset = request.address - (space == Space::local ? 0 : area_base(Area::local));
    return locate_local(state, request.lane, offset, request.size);
  }
  if (area == Area::shared || area == Area::local) {
    throw Fault(FaultKind::out_of_bounds,
                format("uses a pointer to {} memory as a .{} address",
                       area == Area::shared ? "shared" : "local", name_of(space)),
                request.lane);
  }
  return locate_global(state.machine, request);
}

auto& releases_at(WarpState& state, const Location& location) {
  return location.owner != nullptr ? state.block.cluster.released : state.machine.released;
}

EmulationError unwritten_memory_error(Machine& machine, const Access& access, uint64_t address) {
  bool is_local = area_of(address) == Area::local;
  NamedByte byte = name_byte(machine, address);
  EmulationError error = blame(
      machine, FaultKind::uninitialized, access,
      format("reads {}, which nothing has written",
             is_local ? format("byte {} of its local memory", address - area_base(Area::local))
                      : to_text(byte) + " in shared memory"));
  error.buffer = byte.buffer;
  return error;
}

}  // namespace

bool may_be_in_flight(const Cluster& cluster, const Access& load, const VectorClocks& known) {
  const Machine& machine = cluster.machine;
  Actor warp = load.actor / kActorsPerWarp;
  const Block& block = *cluster.blocks[warp / machine.warps_per_block % machine.blocks_per_cluster];
  // The hardware waits for a load as a warp, so one lane's use of it will do.
  auto used = block.warps[warp % machine.warps_per_block]->loads.first_use(load.time);
  return used && !known.has_executed(load.actor, kAllLanes, *used);
}

bool has_started(const Block& block, const VectorClocks& known) {
  return std::ranges::any_of(block.warps, [&](const auto& warp) {
    return known.has_executed(warp->actor(Unit::threads), kAllLanes, 1);
  });
}

void survive(WarpState& state, const Fault& fault) {
  Findings& findings = state.machine.findings;
  if (!state.machine.launch.check || !findings.skip_access()) throw Fault(fault);
  findings.add({fault.kind, state.flow.pc(), 0}, [&] { return blame(state, fault); });
}

Location locate_local(WarpState& state, int lane, uint64_t offset, uint64_t size) {
  bool has_stack = lane >= 0 && !state.stacks.empty();
  size_t available = has_stack ? state.stacks[lane].local.size() : 0;
  if (!has_stack || offset > available || size > available - offset) {
    throw Fault(FaultKind::out_of_bounds,
                format("uses {} bytes at byte {} of its local memory, which has {} bytes", size,
                       int64_t(offset), available),
                lane);
  }
  ThreadStack& stack = state.stacks[lane];
  return {.data = stack.local.data() + offset,
          .address = area_base(Area::local) + offset,
          .offset = offset,
          .doubts = &stack.doubts};
}

Accessor::Accessor(WarpState& state, unsigned flags) : state(state) {
  observer.access = current_access(state, state.flow.active());
  observer.access.flags = flags;
  observer.actors_per_block = state.machine.warps_per_block * kActorsPerWarp;
  observer.actors_per_cluster = observer.actors_per_block * state.machine.blocks_per_cluster;
  observer.silent_clusters = &state.machine.silent_clusters;
}

void Accessor::act_as(int new_lane) {
  lane = new_lane;
  if (!state.machine.launch.check) return;
  observer.access.lanes = lane_bit(lane);
  observer.access.time = state.ordering.now();
  observer.synchronized_until = state.ordering.synchronized_until();
  observer.know(state.ordering.known_by(lane));
  // A strong access by the lane before may have changed the clock, or moved it.
  if (observer.access.is(Access::strong)) observer.forget();
}

Location Accessor::locate(Space space, uint64_t address, uint64_t size, uint64_t alignment,
                          bool writes) {
  ++state.block.steps;
  address = generic_form(space, address);
  Request request{address, size, writes, observer.access.is(Access::strong), lane};
  Location location = locate_in(state, space, request);
  if ((address & (alignment - 1)) != 0) {
    NamedByte byte = area_of(location.address) == Area::local
                         ? NamedByte{"local memory", uint32_t(address)}
                         : name_byte(state.machine, location.address);
    request.refuse(
        FaultKind::misaligned, byte,
        format("whose address is {} past a multiple of {}", address % alignment, alignment));
  }
  if (state.machine.profiler)
    state.machine.profiler->note_access(lane, location.address, size, writes);
  return location;
}

bool Accessor::exists(Space space, uint64_t address, uint64_t size) const {
  Area area = area_of(address);
  if (space == Space::shared || space == Space::cluster || area == Area::shared) {
    return state.machine.shared_layout.holds(cluster_address(0, address), size);
  }
  if (space == Space::local || area == Area::local) {
    return state.stacks.empty() || uint32_t(address) + size <= state.stacks[lane].local.size();
  }
  const GlobalMemory::Window* window = state.machine.global.window_at(address);
  return window == nullptr || window->holding(address, size) != nullptr;
}

void Accessor::touch(const Location& location, uint64_t size, unsigned use, bool same_value) {
  Machine& machine = state.machine;
  Access& access = observer.access;
  access.flags = (access.flags & ~(Access::reads | Access::writes)) | use;
  ++machine.accesses;
  if (machine.setup.is_dependent && location.doubts == nullptr)
    check_prerequisite_grids(location, size);
  if (state.block.has_launched_dependents && use == Access::reads &&
      area_of(location.address) == Area::arrays) {
    machine.global.note_late_read({location.data, size});
  }
  if (location.shadow == nullptr) return;
  location_ = &location;
  size_ = size;
  same_value_ = same_value;
  observer.owner =
      location.owner == nullptr ? std::nullopt : std::optional(location.owner->ordinal);
  location.shadow->touch(observer, location.offset, size, *this,
                         same_value && !machine.launch.strict);
  if (machine.known_late_writes != nullptr && use == Access::reads &&
      !access.is(Access::asynchronous)) {
    doubt_bytes_of_late_writes();
  }
  if (std::exchange(observer.checked_in_part, false)) {
    warn_once(machine, access,
              format("over {} warps have used {} since it was last written, and only some are "
                     "checked for a race with this instruction",
                     Shadow::kSureRecords, name_byte(machine, location.address)));
  }
  if (location.owner == nullptr) return;
  if (location.owner->has_exited()) report_exited_block(*location.owner, access, location.offset);
  if (location.owner != &state.block) check_peer(location);
}

void Accessor::check_peer(const Location& location) {
  const Access& access = observer.access;
  Block& peer = *location.owner;
  if (!access.is(Access::asynchronous)) {
    peer.remote_accesses[{access.actor, access.lanes, Pc{access.pc}}] = {access, location.offset};
  } else if (std::exchange(started_peer_, &peer) == &peer) {
    return;
  }
  if (has_started(peer, observer.clocks())) return;
  Machine& machine = state.machine;
  FaultKind kind = access.is(Access::asynchronous) ? FaultKind::async_hazard : FaultKind::race;
  machine.findings.add({kind, Pc{access.pc}, ~0U}, [&] {
    NamedByte byte = name_byte(machine, location.address);
    EmulationError error = blame(machine, kind, access,
                                 format("{} {} in block {}, which may not have started",
                                        verb_of(access), byte, describe(peer.index)));
    error.buffer = byte.buffer;
    error.help = "put a cluster barrier before the first use of another block's memory";
    return error;
  });
}

void Accessor::check_prerequisite_grids(const Location& location, uint64_t size) {
  if (observer.clocks().awaited_grids || area_of(location.address) > Area::globals) return;
  Machine& machine = state.machine;
  const Access& access = observer.access;
  auto deed = [&] {
    return format("{} {} before griddepcontrol.wait", verb_of(access),
                  name_byte(machine, location.address));
  };
  bool was_written = machine.setup.earlier.wrote({location.data, size});
  if (was_written ||
      (access.is(Access::writes) && machine.setup.earlier.read({location.data, size}))) {
    return machine.findings.add({FaultKind::race, Pc{access.pc}, ~1U}, [&] {
      EmulationError error = blame(machine, FaultKind::race, access,
                                   format("{}, and an earlier launch may still be {} it", deed(),
                                          was_written ? "writing" : "reading"));
      error.buffer = name_byte(machine, location.address).buffer;
      error.help =
          format("put griddepcontrol.wait before the first {}",
                 was_written ? "access to that launch's results" : "write to that launch's inputs");
      return error;
    });
  }
  if (!machine.used_early.insert(machine.global.window_at(location.address)).second) return;
  warn_once(
      machine, access,
      format("{} {}, which is right only if the kernel before it does not {} that",
             describe_actor(machine, access), deed(), access.is(Access::writes) ? "use" : "write"));
}

void Accessor::add_stored_doubts(const Location& location, uint64_t size) {
  if (location.doubts == nullptr) {
    GlobalMemory& global = state.machine.global;
    if (global.is_scratch(location.address)) add_scratch_doubts(location, size);
    if (global.has_discarded()) add_discarded_doubts(location, size);
    return;
  }
  if (!location.doubts->any(location.offset, size)) return;
  doubts_.resize(size);
  DoubtSource unwritten = 0;
  for (uint64_t i = 0; i < size; ++i) {
    Doubt doubt = location.doubts->at(location.offset + i);
    if (!doubt || doubt.source != 0) {
      unwritten = 0;
    } else if (unwritten != 0) {
      doubt.source = unwritten;
    } else {
      doubt.source = unwritten = state.block.cluster.doubt_sources.add(
          {FaultKind::uninitialized, Pc{observer.access.pc}, ~0U},
          [&machine = state.machine, access = observer.access, at = location.address + i] {
            return unwritten_memory_error(machine, access, at);
          });
    }
    doubts_[i] |= doubt;
  }
}

void Accessor::add_scratch_doubts(const Location& location, uint64_t size) {
  Machine& machine = state.machine;
  DoubtSource source = 0;
  for (uint64_t i = 0; i < size; ++i) {
    if (!machine.global.has_unwritten(location.address + i, 1)) continue;
    if (source == 0) {
      source = state.block.cluster.doubt_sources.add(
          {FaultKind::uninitialized, Pc{observer.access.pc}, ~0U},
          [&machine, access = observer.access, at = location.address + i] {
            NamedByte byte = name_byte(machine, at);
            EmulationError error = blame(machine, FaultKind::uninitialized, access,
                                         format("reads {}, which nothing has written", byte));
            error.buffer = byte.buffer;
            error.help = "write it first, or make it with T.workspace(..., zeroed=True)";
            return error;
          });
    }
    doubts_.resize(size);
    doubts_[i] |= {0xff, source};
  }
}

void Accessor::add_discarded_doubts(const Location& location, uint64_t size) {
  Machine& machine = state.machine;
  for (uint64_t i = 0; i < size; ++i) {
    const Access* discard = machine.global.discarded_by(location.address + i);
    if (discard == nullptr) continue;
    auto explain = [&machine, access = observer.access, by = *discard, at = location.address + i] {
      NamedByte byte = name_byte(machine, at);
      EmulationError error = blame(machine, FaultKind::uninitialized, access,
                                   format("reads {}, which has been discarded", byte));
      error.buffer = byte.buffer;
      error.notes.push_back(note_on(machine, by, "discards it"));
      return error;
    };
    doubts_.resize(size);
    doubts_[i] |= {0xff, state.block.cluster.doubt_sources.add(
                             {FaultKind::uninitialized, Pc{observer.access.pc}, ~0U}, explain)};
  }
}

ByteDoubts Accessor::read(const Location& location, uint64_t size) {
  if (!state.machine.launch.check) return {};
  doubts_.clear();
  follows_values_ = !observer.access.is(Access::asynchronous);
  touch(location, size, Access::reads);
  add_stored_doubts(location, size);
  return doubts_;
}

void Accessor::read_surely(const Location& location, uint64_t size, const char* deed) {
  if (Doubt doubt = any_doubt(read(location, size))) {
    state.block.cluster.doubt_sources.report(state.machine, doubt, observer.access,
                                             [&] { return std::string(deed); });
  }
}

void Accessor::write(const Location& location, uint64_t size, ByteDoubts doubts, bool same_value) {
  if (location.doubts == nullptr)
    state.machine.global.before_write(location.address, {location.data, size});
  if (!state.machine.launch.check) return;
  touch(location, size, Access::writes, same_value);
  set_doubts(location, size, doubts);
}

ByteDoubts Accessor::update(const Location& location, uint64_t size) {
  doubts_.clear();
  if (state.machine.launch.check) {
    touch(location, size, Access::reads | Access::writes);
    add_stored_doubts(location, size);
  }
  if (location.doubts == nullptr)
    state.machine.global.before_write(location.address, {location.data, size});
  return doubts_;
}

void Accessor::set_doubts(const Location& location, uint64_t size, ByteDoubts doubts) {
  if (location.doubts != nullptr) return location.doubts->set(location.offset, size, doubts);
  Machine& machine = state.machine;
  if (machine.global.has_discarded()) machine.global.undiscard(location.address, size);
  for (size_t i = 0; i < doubts.size(); ++i) {
    if (!doubts[i]) continue;
    return state.block.cluster.doubt_sources.report(machine, doubts[i], observer.access, [&] {
      return format("stores it to {}", name_byte(machine, location.address + i));
    });
  }
}

Location Accessor::store(int new_lane, Space space, uint64_t address,
                         std::span<const std::byte> bytes, ByteDoubts doubts) {
  act_as(new_lane);
  Location location = locate(space, address, bytes.size(), bytes.size(), true);
  bool same_value = std::memcmp(location.data, bytes.data(), bytes.size()) == 0;
  write(location, bytes.size(), doubts, same_value);
  std::memcpy(location.data, bytes.data(), bytes.size());
  if (!same_value) note_change(state.machine, location, observer.access.is(Access::strong));
  return location;
}

void after_strong_read(WarpState& state, int lane, const Location& location, Strength strength) {
  const auto& releases = releases_at(state, location);
  auto found = releases.find(location.address);
  if (found == releases.end()) return;
  // A read whose value is ignored may as well have come before the release, unless the block has
  // seen the flag already, as when a loop of relaxed loads ends with one that acquires.
  if (!state.machine.program.code[state.flow.pc()].result_is_ignored) {
    state.block.watched_flags.insert(location.address);
  } else if (!state.block.watched_flags.contains(location.address)) {
    return;
  }
  Released released = found->second;
  released.narrow_to(state.block);
  state.ordering.take(lane_bit(lane), released.offer, strength.acquires, strength.scope);
  const Machine& machine = state.machine;
  // The programming guide's own reduction reads volatile results after a relaxed atomic.
  if (strength.acquires || machine.launch.strict || !machine.program.loads_volatile_data) return;
  for (MemoryScope scope : kMemoryScopes) {
    state.ordering.acquire(lane_bit(lane), {.signalled = released.offer[scope].seen});
  }
}

void after_strong_write(WarpState& state, int lane, const Location& location, Strength strength,
                        bool continues) {
  if (location.shadow == nullptr) return;
  auto& releases = releases_at(state, location);
  if (!continues) releases.erase(location.address);
  if (!strength.releases && !state.ordering.has_fenced() &&
      state.ordering.known_by(lane).fenced_device.empty()) {
    return;
  }
  Offer offer = state.ordering.offer(lane_bit(lane), strength.releases, strength.scope);
  if (!state.machine.launch.strict) {
    // In much CUDA every thread fences before the barrier, and one sets the flag after it.
    const VectorClocks& known = state.ordering.known_by(lane);
    if (!known.fenced_device.empty()) {
      offer.join({{.seen = known.fenced_device,
                   .fenced_global = known.fenced_global,
                   .fenced_maps = known.fenced_maps},
                  strength.scope});
    }
  }
  // That allowance reaches as far as barriers do.
  for (MemoryScope scope : kMemoryScopes) offer[scope].fenced_device = {};
  if (offer.empty()) return;
  if (location.owner == nullptr && !offer[MemoryScope::device].empty()) {
    state.block.cluster.is_silent = false;
  }
  Released& released = releases[location.address];
  released.narrow_to(state.block);
  released.offer.join(offer);
}

void note_poll(WarpState& state, const Location& location) {
  state.flow.note_poll();
  state.last_poll = {state.flow.pc(), location.address,
                     [&machine = state.machine, address = location.address] {
                       return format("keeps reading {}", name_byte(machine, address));
                     }};
  state.machine.activity.polled_memory = true;
  state.block.cluster.has_polled |= location.owner == nullptr;
}

void note_change(Machine& machine, const Location& location, bool strong) {
  machine.activity.changed_anything |= area_of(location.address) != Area::local;
  machine.activity.signalled_globally |= strong && location.owner == nullptr;
}

}  // namespace ws::emulator
