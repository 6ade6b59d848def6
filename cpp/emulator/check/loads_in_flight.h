#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <vector>

#include "emulator/check/clock.h"
#include "emulator/decode/program.h"

namespace ws::emulator {

// A warp's recent loads from shared and tensor memory, and when each was first used.
//
// The hardware waits for a load only where its value is needed, so until then an asynchronous
// write can overtake it. The assembler moves arithmetic below an arrival or a barrier, so a value
// is used only once a store, an address, a branch or the like depends on it.
class LoadsInFlight {
 public:
  // A load made its accesses at the times `first` to `last`.
  void issue(const Instruction& load, Time first, Time last);
  // Notes the registers that an instruction is about to read and to replace.
  void pass(const Instruction& instruction, Time now);
  // For a guard that decides more than a register's value.
  void use(Slot slot, Time now);

  // When the load that made an access at `time` was first used: `kNever` if it has not been, and
  // nothing if it is too long ago to matter.
  std::optional<Time> first_use(Time time) const;

 private:
  static constexpr Time kNever = std::numeric_limits<Time>::max();
  // Far more than a warp has registers.
  static constexpr size_t kRemembered = 4096;

  // Values are numbered from 1.
  using Id = uint64_t;

  // A load, or the result of arithmetic on two unused values.
  struct Value {
    Time first = 0;
    Time last = 0;
    std::array<Id, 2> operands{};
    Time used = kNever;
  };

  Id add(const Value& value);
  // Null if it has been used or forgotten.
  Value* unused(Id id);
  void mark_used(Id id, Time now);
  void hold(const Instruction& instruction, Id id);

  // In the order of their times. A result has the `last` of the value before it.
  std::deque<Value, RecyclingAllocator<Value>> values_;
  Id first_id_ = 1;
  // What each register holds, or 0.
  std::vector<Id> held_;
};

}  // namespace ws::emulator
