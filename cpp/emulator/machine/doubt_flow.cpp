#include "emulator/machine/doubt_flow.h"

#include "emulator/machine/reports.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

using LaneDoubts = std::array<Doubt, kWarpSize>;

constexpr uint64_t mask_of(int bits) { return bits >= 64 ? ~0ULL : (1ULL << bits) - 1; }

// The doubts of one lanewise instruction's results, given those of its operands.
class Propagation {
 public:
  Propagation(WarpState& state, const Instruction& instruction, LaneMask lanes)
      : state_(state),
        warp_(state.warp),
        instruction_(instruction),
        results_(instruction.writes.size()) {
    for (const Instruction::Read& read : instruction.reads) {
      LaneMask doubtful = state.doubts.lanes(read.slot) & lanes;
      if (doubtful == 0) continue;
      lanes_ |= doubtful;
      Operand& operand = operands_.emplace_back(&read);
      for (int lane : each_lane(doubtful)) {
        operand.doubts[lane] = warp_.doubt(read.slot, lane) & mask_of(read.bits);
      }
    }
  }

  void run(LaneMask lanes) {
    using Flow = Instruction::Flow;
    if (instruction_.role == Instruction::Role::copy) {
      results_[0] = operands_[0].doubts;
    } else if (instruction_.flow == Flow::bits || instruction_.flow == Flow::carries) {
      try_other_values();
    } else {
      for (const Operand& operand : operands_) spread(operand);
    }
    for (Slot slot : instruction_.writes) state_.doubts.clear(slot, lanes);
    instruction_.run(warp_, lanes);
    for (size_t i = 0; i < results_.size(); ++i) {
      Slot slot = instruction_.writes[i];
      for (int lane : each_lane(lanes_)) {
        Doubt doubt = results_[i][lane];
        if (instruction_.flow == Flow::carries) doubt.bits |= -doubt.bits;
        state_.doubts.set(slot, lane, doubt & mask_of(width_of(slot)));
      }
    }
  }

 private:
  struct Operand {
    explicit Operand(const Instruction::Read* read) : read(read) {}

    const Instruction::Read* read;
    LaneDoubts doubts{};
  };

  int width_of(Slot slot) const {
    // The condition code is not a register.
    return std::max<int>(state_.machine.program.registers[slot].bits, 1);
  }

  void spread(const Operand& operand) {
    using Flow = Instruction::Flow;
    const auto& reads = instruction_.reads;
    for (size_t i = 0; i < results_.size(); ++i) {
      int half = width_of(instruction_.writes[i]) / 2;
      uint64_t low = mask_of(half), high = ~low;
      for (int lane : each_lane(lanes_)) {
        const Doubt& doubt = operand.doubts[lane];
        Doubt& result = results_[i][lane];
        if (instruction_.flow == Flow::halves) {
          result |= (doubt & mask_of(operand.read->bits / 2)).spread(low);
          result |= (doubt >> operand.read->bits / 2).spread(high);
        } else if (instruction_.flow == Flow::packs && reads.size() == 2) {
          result |= doubt.spread(operand.read == reads.data() ? high : low);
        } else if (instruction_.flow == Flow::packs && reads.size() == 1) {
          result |= doubt.spread(changed_by(&operand)[i][lane] >> half == 0 ? low : ~0ULL);
        } else {
          result |= doubt.spread();
        }
      }
    }
  }

  // The results with every doubtful bit 0, but 1 in the operands for which `is_set` holds.
  template <class IsSet>
  std::vector<Lanes> results_with(const IsSet& is_set) {
    std::vector<std::pair<Slot, Lanes>> saved;
    for (const Operand& operand : operands_) {
      saved.emplace_back(operand.read->slot, warp_[operand.read->slot]);
    }
    for (Slot slot : instruction_.writes) saved.emplace_back(slot, warp_[slot]);
    for (const Operand& operand : operands_) {
      Slot slot = operand.read->slot;
      for (int lane : each_lane(lanes_)) {
        uint64_t bits = operand.doubts[lane].bits;
        warp_[slot][lane] = (warp_[slot][lane] & ~bits) | (is_set(slot) ? bits : 0);
      }
    }
    instruction_.run(warp_, lanes_);
    std::vector<Lanes> results;
    results.reserve(instruction_.writes.size());
    for (Slot slot : instruction_.writes) results.push_back(warp_[slot]);
    for (const auto& [slot, values] : saved) warp_[slot] = values;
    return results;
  }

  // The bits of the results that follow the doubtful bits of one operand, or with null of all.
  const std::vector<Lanes>& changed_by(const Operand* operand) {
    if (changed_for_ == operand) return changed_;
    changed_for_ = operand;
    if (with_zeros_.empty()) with_zeros_ = results_with([](Slot) { return false; });
    changed_ =
        results_with([&](Slot slot) { return operand == nullptr || slot == operand->read->slot; });
    for (size_t i = 0; i < changed_.size(); ++i) {
      for (int lane : each_lane(lanes_)) {
        changed_[i][lane] ^= with_zeros_[i][lane];
        changed_[i][lane] &= mask_of(width_of(instruction_.writes[i]));
      }
    }
    return changed_;
  }

  // The instruction is its own best model: a mask, a shift or a selection drops the doubtful bits
  // exactly where its results do not change with them.
  void try_other_values() {
    auto add = [&](const Operand& operand, const std::vector<Lanes>& changed) {
      for (size_t i = 0; i < results_.size(); ++i) {
        for (int lane : each_lane(lanes_)) {
          results_[i][lane] |= operand.doubts[lane].spread(changed[i][lane]);
        }
      }
    };
    for (const Operand& operand : operands_) add(operand, changed_by(&operand));
    if (operands_.size() == 1) return;
    for (const Operand& operand : operands_) add(operand, changed_by(nullptr));
  }

  WarpState& state_;
  Warp& warp_;
  const Instruction& instruction_;
  // Where some operand is doubtful.
  LaneMask lanes_ = 0;
  std::vector<Operand> operands_;
  std::vector<LaneDoubts> results_;
  std::vector<Lanes> with_zeros_;
  std::vector<Lanes> changed_;
  std::optional<const Operand*> changed_for_;
};

void report_register(WarpState& state, Slot slot, int bits, LaneMask lanes,
                     const DoubtSources::Deed& deed) {
  for (int lane : each_lane(state.doubts.lanes(slot) & lanes)) {
    if (Doubt doubt = state.warp.doubt(slot, lane) & mask_of(bits)) {
      state.block.cluster.doubt_sources.report(state.machine, doubt,
                                               current_access(state, lane_bit(lane)), deed);
    }
  }
}

}  // namespace

void run_doubtful(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  if (instruction.flow != Instruction::Flow::stops) {
    return Propagation(state, instruction, lanes).run(lanes);
  }
  using Use = Instruction::Read::Use;
  for (const Instruction::Read& read : instruction.reads) {
    if (read.use == Use::data) continue;
    report_register(state, read.slot, read.bits, lanes, [&] {
      bool is_address = read.use == Use::address || instruction.mnemonic == "check_index";
      return is_address ? "uses it in an address" : format("gives it to {}", instruction.mnemonic);
    });
  }
  if (!instruction.carries_data) {
    for (Slot slot : instruction.writes) state.doubts.clear(slot, lanes);
  }
  instruction.run(state.warp, lanes);
}

void run_with_many_slots(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  LaneMask doubtful = 0;
  for (const auto& read : instruction.reads) doubtful |= state.doubts.lanes(read.slot);
  if ((doubtful & lanes) != 0) return run_doubtful(state, instruction, lanes);
  if (!instruction.carries_data) {
    for (Slot slot : instruction.writes) state.doubts.clear(slot, lanes);
  }
  instruction.run(state.warp, lanes);
}

void doubt_guarded_results(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  for (int lane : each_lane(lanes)) {
    Doubt doubt = state.warp.doubt(instruction.guard->slot, lane).spread();
    for (Slot slot : instruction.writes) state.doubts.set(slot, lane, doubt);
  }
}

void doubt_selected_results(WarpState& state, Pc branch, LaneMask lanes) {
  const std::vector<Instruction>& code = state.machine.program.code;
  Slot guard = code[branch].guard->slot;
  for (int lane : each_lane(lanes & state.doubts.lanes(guard))) {
    Doubt doubt = state.warp.doubt(guard, lane).spread();
    for (Pc pc = branch + 1; pc < code[branch].selects_until; ++pc) {
      for (Slot slot : code[pc].writes) state.doubts.set(slot, lane, doubt);
    }
  }
}

void doubt_quotients(WarpState& state, Slot result, LaneMask lanes) {
  if (!state.machine.launch.check) return;
  for (int lane : each_lane(lanes)) {
    auto explain = [&machine = state.machine, access = current_access(state, lane_bit(lane))] {
      return blame(machine, FaultKind::trap, access,
                   "divides an integer by zero, whose result is unspecified");
    };
    DoubtSource source =
        state.block.cluster.doubt_sources.add({FaultKind::trap, state.flow.pc(), ~0U}, explain);
    state.doubts.set(result, lane, {~uint64_t{0}, source});
  }
}

void report_doubtful_guard(WarpState& state, const Instruction& instruction, LaneMask lanes) {
  report_register(state, instruction.guard->slot, 1, lanes,
                  [] { return std::string("branches on it"); });
}

}  // namespace ws::emulator
