// The quick way through an `Accessor`: the ordinary access of a whole warp to one buffer.
#include <algorithm>

#include "emulator/machine/memory.h"

namespace ws::emulator {
namespace {

// The bytes that lanes use, with those of neighbours joined. A byte that two lanes write is in two
// runs.
class Runs {
 public:
  struct Run {
    uint64_t start;
    uint64_t end;
  };

  Runs(const LaneAddresses& addresses, LaneMask lanes, uint64_t size, bool writes) {
    using Pattern = LaneAddresses::Pattern;
    uint64_t start = addresses[first_lane(lanes)];
    Run run{start, start + size};
    if (addresses.pattern == Pattern::dense) run.end = start + kWarpSize * size;
    if (addresses.pattern == Pattern::dense || (addresses.pattern == Pattern::uniform && !writes))
      lanes = 0;
    for (int lane : each_lane(lanes & (lanes - 1))) {
      uint64_t address = addresses[lane];
      if (address == run.end) {
        run.end += size;
      } else if (writes || address + size != run.end) {
        add(std::exchange(run, {address, address + size}));
      }
    }
    add(run);
  }

  const Run* begin() const { return runs_.data(); }
  const Run* end() const { return runs_.data() + count_; }

  uint64_t low = ~uint64_t{0};
  // The last byte, so that it cannot wrap round.
  uint64_t high = 0;
  // Every bit that some run's address has.
  uint64_t address_bits = 0;

 private:
  void add(const Run& run) {
    runs_[count_++] = run;
    low = std::min({low, run.start, run.end - 1});
    high = std::max({high, run.start, run.end - 1});
    address_bits |= run.start;
  }

  std::array<Run, kWarpSize> runs_;
  size_t count_ = 0;
};

// Warps run in no order that the host's own prefetcher could follow, but CTAs mostly stream.
void prefetch_beyond(std::span<const std::byte> bytes) {
  constexpr uintptr_t kLine = 64, kNear = 1024, kFar = 4096;
  auto start = reinterpret_cast<uintptr_t>(bytes.data());
  for (uintptr_t at = start; at + kLine <= start + bytes.size(); at += kLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(at + kNear));
    __builtin_prefetch(reinterpret_cast<const void*>(at + kFar));
  }
}

}  // namespace

std::optional<Location> Accessor::find_buffer(Space space, uint64_t address, uint64_t size,
                                              bool writes) const {
  Machine& machine = state.machine;
  Block& block = state.block;
  address = generic_form(space, address);
  Area area = area_of(address);
  if (space == Space::generic && area == Area::shared) space = Space::cluster;
  if (space == Space::shared || space == Space::cluster) {
    uint32_t rank = uint32_t(address) >> kSharedOffsetBits, offset = cluster_address(0, address);
    bool is_own = rank == block.rank || (rank == 0 && space == Space::shared);
    if (!is_own || !machine.shared_layout.holds(offset, size)) return std::nullopt;
    return shared_location(block, offset);
  }
  GlobalMemory::Window* window =
      space == Space::local ? nullptr : machine.global.window_at(address);
  const Region* region = window == nullptr ? nullptr : window->holding(address, size);
  if (region == nullptr || (writes && !region->writable)) return std::nullopt;
  return global_location(machine.global, *window, *region, address, writes, false);
}

// Whether the shadow has all that there is to say about an access to this buffer.
bool Accessor::is_ordinary(const Location& buffer) const {
  Machine& machine = state.machine;
  if (buffer.shadow != nullptr && observer.visible_writes != nullptr) return false;
  if (buffer.owner != nullptr || area_of(buffer.address) > Area::globals) return true;
  return (!machine.setup.is_dependent || observer.clocks().awaited_grids) &&
         !machine.global.has_discarded();
}

Together Accessor::access_together(Space space, const LaneAddresses& addresses, LaneMask lanes,
                                   uint64_t size, bool writes) {
  constexpr uint64_t kWidestBuffer = uint64_t{1} << kWindowBits;
  Machine& machine = state.machine;
  bool checks = machine.launch.check;
  if (observer.access.flags != 0 || machine.profiler || machine.known_late_writes != nullptr ||
      !state.ordering.know_alike(lanes)) {
    return {};
  }
  Runs runs(addresses, lanes, size, writes);
  if ((runs.address_bits & (size - 1)) != 0 || runs.high - runs.low >= kWidestBuffer) return {};
  std::optional<Location> buffer = find_buffer(space, runs.low, runs.high - runs.low + 1, writes);
  act_as(first_lane(lanes));
  if (!buffer || (checks && !is_ordinary(*buffer))) return {};

  bool is_late_read = checks && !writes && state.block.has_launched_dependents &&
                      area_of(buffer->address) == Area::arrays;
  bool is_scratch = checks && !writes && machine.global.is_scratch(buffer->address);
  for (const auto& [start, end] : runs) {
    uint64_t at = start - runs.low, count = end - start;
    if (buffer->owner == nullptr) {
      std::span bytes(buffer->data + at, count);
      prefetch_beyond(bytes);
      if (writes || buffer->shadow != nullptr) machine.global.claim(bytes, writes);
      if (writes) machine.global.before_write(buffer->address + at, bytes);
      if (is_late_read) machine.global.note_late_read(bytes);
      if (is_scratch && machine.global.has_unwritten(buffer->address + at, count)) return {};
    } else if (checks && writes) {
      buffer->doubts->set(buffer->offset + at, count);
    } else if (checks && buffer->doubts->any(buffer->offset + at, count)) {
      return {};
    }
  }
  if (checks && buffer->shadow != nullptr) {
    observer.access.flags = writes ? Access::writes : Access::reads;
    lanes =
        buffer->shadow->touch_together(observer, addresses, buffer->offset - runs.low, lanes, size);
  }
  int count = std::popcount(lanes);
  state.block.steps += count;
  machine.accesses += count;
  return {lanes, buffer->data, runs.low};
}

}  // namespace ws::emulator
