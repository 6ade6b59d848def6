#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "emulator/check/doubts.h"
#include "emulator/lanes.h"
#include "emulator/type.h"

namespace ws::emulator {

struct WarpState;

// Why some lanes cannot go on yet.
struct Wait {
  // Asked again and again. Returns true once the wait is over, having done what is left of the
  // instruction.
  std::function<bool()> try_finish;
  // For the deadlock report: "waits for ...", with what is still missing.
  std::function<std::string()> describe;
  // The generic address of the mbarrier that is waited on, or 0.
  uint64_t address = 0;
  // It waits only for other threads to arrive, so the cause of a deadlock lies with them.
  bool is_at_barrier = false;
};

// A warp as an instruction sees it. Synchronisation and asynchronous work need more of the
// machine, and reach it through `state()`.
class Warp {
 public:
  Warp(WarpState& state, Lanes* registers, RegisterDoubts& doubts, int index)
      : state_(&state), registers_(registers), doubts_(&doubts), index_(index) {}

  Lanes& operator[](Slot slot) { return registers_[slot]; }

  // For instructions that `Decoder::carry` their data. With checks off nothing is doubtful.
  LaneMask doubtful_lanes(Slot slot) const { return doubts_->lanes(slot); }
  LaneMask doubtful_lanes(std::span<const Slot> slots) const {
    LaneMask lanes = 0;
    for (Slot slot : slots) lanes |= doubts_->lanes(slot);
    return lanes;
  }
  Doubt doubt(Slot slot, int lane);
  void set_doubt(Slot slot, int lane, const Doubt& doubt) { doubts_->set(slot, lane, doubt); }
  void clear_doubts(std::span<const Slot> slots, LaneMask lanes) {
    for (Slot slot : slots) doubts_->clear(slot, lanes);
  }

  // Which warp of its block this is.
  int index() const { return index_; }
  WarpState& state() const { return *state_; }

  // An ordinary load or store by one lane, fully checked. `address` must be a multiple of the
  // size, which is a power of two.
  void store(int lane, Space space, uint64_t address, std::span<const std::byte> bytes,
             ByteDoubts doubts = {});
  // Gives the doubts of the bytes, or nothing if all are sure.
  std::vector<Doubt> load(int lane, Space space, uint64_t address, std::span<std::byte> bytes);
  // Reports any doubt, with `deed`.
  void load_surely(int lane, Space space, uint64_t address, std::span<std::byte> bytes,
                   const char* deed);

  // Orders the memory accesses of `lanes`, as `bar.warp.sync` does.
  void synchronize(LaneMask lanes);

  // Holds `lanes` after the current instruction until the wait finishes, which may be at once.
  void suspend(LaneMask lanes, Wait wait);

  // For the profile, as `Profiler::note_mma`.
  void count_mma(uint64_t multiplications, int bits);

  // As `warn_once`: tells the user without stopping the kernel.
  void warn(const std::string& message);

 private:
  WarpState* state_;
  Lanes* registers_;
  RegisterDoubts* doubts_;
  int index_;
};

}  // namespace ws::emulator
