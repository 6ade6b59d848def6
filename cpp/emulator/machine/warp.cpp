#include "emulator/machine/warp.h"

#include <cstring>

#include "emulator/machine/memory.h"
#include "emulator/machine/reports.h"

namespace ws::emulator {

Doubt Warp::doubt(Slot slot, int lane) {
  if (Doubt known = doubts_->at(slot, lane); !known || known.source != 0) return known;
  int bits = state_->machine.program.registers[slot].bits;
  Doubt unwritten{
      ~uint64_t{0} >> (64 - bits),
      state_->block.cluster.doubt_sources.add_unwritten_register(slot, state_->flow.pc())};
  for (int other : each_lane(doubts_->lanes(slot))) {
    if (doubts_->at(slot, other).source == 0) doubts_->set(slot, other, unwritten);
  }
  return unwritten;
}

void Warp::store(int lane, Space space, uint64_t address, std::span<const std::byte> bytes,
                 ByteDoubts doubts) {
  Accessor(*state_).store(lane, space, address, bytes, doubts);
}

std::vector<Doubt> Warp::load(int lane, Space space, uint64_t address, std::span<std::byte> bytes) {
  Accessor memory(*state_);
  memory.act_as(lane);
  Location location = memory.locate(space, address, bytes.size(), bytes.size(), false);
  ByteDoubts doubts = memory.read(location, bytes.size());
  std::memcpy(bytes.data(), location.data, bytes.size());
  return {doubts.begin(), doubts.end()};
}

void Warp::load_surely(int lane, Space space, uint64_t address, std::span<std::byte> bytes,
                       const char* deed) {
  if (Doubt doubt = any_doubt(load(lane, space, address, bytes))) {
    state_->block.cluster.doubt_sources.report(state_->machine, doubt,
                                               current_access(*state_, lane_bit(lane)),
                                               [&] { return std::string(deed); });
  }
}

void Warp::synchronize(LaneMask lanes) { state_->ordering.synchronize(lanes); }

void Warp::suspend(LaneMask lanes, Wait wait) {
  if (!wait.try_finish()) state_->flow.suspend(lanes, std::move(wait));
}

void Warp::count_mma(uint64_t multiplications, int bits) {
  std::optional<Profiler>& profiler = state_->machine.profiler;
  if (profiler) profiler->note_mma(state_->flow.pc(), multiplications, bits);
}

void Warp::warn(const std::string& message) {
  warn_once(state_->machine, current_access(*state_, kAllLanes), message);
}

}  // namespace ws::emulator
