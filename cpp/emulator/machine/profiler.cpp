#include "emulator/machine/profiler.h"

#include <algorithm>
#include <bit>

#include "arch/banks.h"
#include "emulator/machine/state.h"

namespace ws::emulator {
namespace {

using Touches = std::span<const Profiler::Touch>;

constexpr uint64_t kSectorBytes = 32;

// Whether every lane has the address of the lane `distance` away, where that is active.
bool come_in_pairs(const Lanes& addresses, LaneMask lanes, int distance) {
  for (int lane : each_lane(lanes)) {
    int partner = lane ^ distance;
    if (has_lane(lanes, partner) && addresses[lane] != addresses[partner]) return false;
  }
  return true;
}

struct Service {
  // Loads of 8 or 16 bytes are served for twice as many lanes at once if the lanes come in pairs.
  bool merges_pairs;
  // Atomics on one word take turns, where other accesses to it share a wavefront.
  bool is_atomic;
};

void count_wavefronts(Touches request, Service service, Counts& counts) {
  Lanes addresses{};
  LaneMask lanes = 0;
  int64_t size = 0;
  for (const Profiler::Touch& touch : request) {
    if (area_of(touch.address) != Area::shared) continue;
    addresses[touch.lane] = uint32_t(touch.address);
    lanes |= lane_bit(touch.lane);
    size = int64_t(touch.size);
    service.merges_pairs &= !touch.writes;
  }
  if (size == 0) return;
  auto together = int(lanes_served_together(size));
  if (service.merges_pairs && together < kWarpSize &&
      (come_in_pairs(addresses, lanes, 1) || come_in_pairs(addresses, lanes, 2))) {
    together *= 2;
  }
  for (int first = 0; first < kWarpSize; first += together) {
    std::vector<int64_t> starts;
    for (int lane : each_lane(lanes & kAllLanes >> (kWarpSize - together) << first)) {
      starts.push_back(int64_t(addresses[lane] + (service.is_atomic ? uint64_t(lane) << 32 : 0)));
    }
    if (starts.empty()) continue;
    int64_t passes = bank_passes(starts, size);
    counts.shared_wavefronts += passes;
    counts.bank_conflicts += passes - 1;
  }
}

// Of one thread. `text` is the instruction's.
uint64_t flops_of(std::string_view mnemonic, std::string_view text) {
  bool is_fused = mnemonic == "fma" || mnemonic == "mad";
  if (!is_fused && mnemonic != "add" && mnemonic != "sub" && mnemonic != "mul") return 0;
  auto has = [&](std::string_view type) { return text.find(type) != std::string_view::npos; };
  if (!has("f16") && !has(".f32") && !has(".f64")) return 0;
  return uint64_t{is_fused ? 2U : 1U} * (has("f16x2") || has("f32x2") ? 2 : 1);
}

void add_occupancy(const Machine& machine, Profile& profile) {
  const GpuModel& device = machine.device;
  auto resident = [&](CtaFootprint cta) { return device.resident_ctas(cta) / device.num_sms; };
  uint64_t warps = machine.warps_per_block;
  profile.ctas_per_sm = resident({warps, profile.shared_bytes, profile.registers});
  profile.occupancy = double(profile.ctas_per_sm * warps) / device.warps_per_sm;
  profile.occupancy_limit = profile.ctas_per_sm == device.warps_per_sm / warps ? "warps"
                            : profile.ctas_per_sm == device.ctas_per_sm        ? "CTAs"
                            : profile.ctas_per_sm == resident({warps, profile.shared_bytes})
                                ? "shared memory"
                                : "registers";
}

}  // namespace

Profiler::Route Profiler::route_of(std::string_view mnemonic) {
  if (mnemonic == "ld" || mnemonic == "ldu" || mnemonic == "st" || mnemonic == "cp.async") {
    return Route::lanes;
  }
  if (mnemonic == "ldmatrix" || mnemonic == "stmatrix" || mnemonic.starts_with("wmma")) {
    return Route::matrix_rows;
  }
  if (mnemonic == "atom" || mnemonic == "red") return Route::atomic;
  return mnemonic.starts_with("cp.") && mnemonic.find("bulk") != std::string_view::npos
             ? Route::bulk
             : Route::none;
}

Profiler::Profiler(const Program& program) : program_(&program), counts_(program.code.size()) {
  for (const Instruction& instruction : program.code) {
    routes_.push_back(route_of(instruction.mnemonic));
  }
}

void Profiler::end_instruction(size_t request, Pc pc, LaneMask reached, LaneMask active) {
  Counts& counts = counts_[pc];
  ++counts.instructions;
  counts.thread_instructions += std::popcount(active);
  if (program_->code[pc].target && active != 0 && active != reached) ++counts.divergent_branches;
  Route route = routes_[pc];
  Touches touches = Touches(heard_).subspan(request);
  if (!touches.empty() && route != Route::none && route != Route::bulk) {
    count_global(touches, route, counts);
    if (route == Route::atomic) counts.atomics += touches.size();
    for (const Touch& touch : touches) {
      if (area_of(touch.address) == Area::local) counts.local_bytes += touch.size;
    }
    // A wmma fragment may take several accesses by each lane.
    for (size_t most = route == Route::matrix_rows ? kWarpSize : touches.size();
         !touches.empty();) {
      Touches part = touches.first(std::min(most, touches.size()));
      count_wavefronts(part, {route == Route::lanes, route == Route::atomic}, counts);
      touches = touches.subspan(part.size());
    }
  }
  heard_.resize(request);
}

void Profiler::end_asynchronous(size_t request, Pc pc) {
  if (routes_[pc] == Route::bulk) {
    count_global(Touches(heard_).subspan(request), Route::bulk, counts_[pc]);
  }
  heard_.resize(request);
}

void Profiler::count_global(Touches request, Route route, Counts& counts) {
  std::vector<Touch> touches;
  std::ranges::copy_if(request, std::back_inserter(touches), [](const Touch& touch) {
    return area_of(touch.address) <= Area::globals && touch.size != 0;
  });
  std::ranges::sort(touches, {}, &Touch::address);
  while (!touches.empty()) {
    // Atomics on one address take turns, and each turn is a request of its own.
    std::vector<Touch> later;
    uint64_t counted = 0;
    for (const Touch& touch : touches) {
      if (touch.address + touch.size > counted) {
        count_sectors(touch, counted, route, counts);
        counted = touch.address + touch.size;
      } else if (route == Route::atomic) {
        later.push_back(touch);
      }
    }
    touches = std::move(later);
  }
}

void Profiler::count_sectors(const Touch& touch, uint64_t counted, Route route, Counts& counts) {
  uint64_t start = std::max(touch.address, counted), end = touch.address + touch.size;
  counts.global_bytes += end - start;
  for (uint64_t sector = std::max(start, align_up(counted, kSectorBytes)) / kSectorBytes;
       sector * kSectorBytes < end; ++sector) {
    ++counts.global_sectors;
    uint64_t bit = uint64_t{1} << sector % 64;
    if (touch.writes) written_[sector / 64] |= bit;
    if (!touch.writes || route == Route::atomic) read_[sector / 64] |= bit;
  }
}

void Profiler::note_mma(Pc pc, uint64_t multiplications, int bits) {
  counts_[pc].tensor_flops += 2 * multiplications;
  // Tensor cores run twice as fast on elements of half the width, but doubles are slower still.
  counts_[pc].tensor_load += 2 * multiplications * (bits == 64 ? 256 : bits) / 16;
}

void Profiler::add(const Profiler& other) {
  for (size_t pc = 0; pc < counts_.size(); ++pc) {
    for (const auto& [name, count] : kCounters) counts_[pc].*count += other.counts_[pc].*count;
  }
  for (const auto& [first, bits] : other.read_) read_[first] |= bits;
  for (const auto& [first, bits] : other.written_) written_[first] |= bits;
}

Profile Profiler::finish(const Machine& machine) const {
  auto bytes_of = [](const Sectors& sectors) {
    uint64_t count = 0;
    for (const auto& [first, bits] : sectors) count += std::popcount(bits);
    return count * kSectorBytes;
  };
  Profile profile{.kernel = program_->routines[0].name,
                  .device = machine.device.name,
                  .grid = machine.launch.grid,
                  .block = machine.launch.block,
                  .shared_bytes = machine.shared_layout.used_bytes(),
                  .registers = machine.launch.registers,
                  .bytes_read = bytes_of(read_),
                  .bytes_written = bytes_of(written_)};
  add_occupancy(machine, profile);
  for (size_t pc = 0; pc < counts_.size(); ++pc) {
    if (counts_[pc].instructions == 0) continue;
    auto& [place, counts] = profile.instructions.emplace_back(program_->places[pc], counts_[pc]);
    counts.flops =
        counts.thread_instructions * flops_of(program_->code[pc].mnemonic, place.instruction);
  }
  return profile;
}

}  // namespace ws::emulator
