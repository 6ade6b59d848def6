// Branches, calls, and the instructions that end a thread or only give the hardware a hint.
#include "emulator/decode/scope.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/system_calls.h"
#include "emulator/machine/calls.h"
#include "emulator/machine/reports.h"
#include "emulator/machine/state.h"
#include "emulator/machine/warpgroup.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

std::string_view take_name(Decoder& in) {
  const Operand& operand = in.next_operand();
  if (operand.kind != Operand::Kind::name) in.fail("it needs a name");
  return operand.name;
}

Execute decode_bra(Decoder& in) {
  in.accept("uni");
  Pc target = in.scope().label(take_name(in));
  in.instruction().target = target;
  if (target == in.scope().program().code.size()) {
    return [](Warp& warp, LaneMask) {
      EmulationError error = blame(
          warp.state(), Fault(FaultKind::step_limit, "is in an empty loop that nothing can end"));
      error.help =
          "the compiler moves an ordinary load out of a loop: wait for a flag with ld.acquire, a "
          "volatile load or an atomic";
      throw EmulationError(error);
    };
  }
  return [=](Warp& warp, LaneMask lanes) { warp.state().flow.jump(lanes, target); };
}

Execute decode_brx(Decoder& in) {
  in.accept("uni");
  Slot index = in.source(Type::u32);
  std::vector<Pc> targets = in.scope().branch_targets(take_name(in));
  return [=](Warp& warp, LaneMask lanes) {
    for_each_value(warp[index], ~0U, lanes, [&](uint64_t choice, LaneMask alike) {
      if (choice >= targets.size()) {
        throw Fault(FaultKind::out_of_bounds,
                    format("branches to target {} of {}", choice, targets.size()),
                    first_lane(alike));
      }
      warp.state().flow.jump(alike, targets[choice]);
    });
  };
}

std::vector<CallValue> take_call_values(Decoder& in) {
  std::vector<CallValue> values;
  if (in.peek() == nullptr || in.peek()->kind != Operand::Kind::list) return values;
  for (const Operand& item : in.next_operand().items) {
    bool is_literal = item.kind != Operand::Kind::name;
    Type type = item.kind == Operand::Kind::f32 ? Type::f32 : Type::b64;
    values.push_back(is_literal ? CallValue{in.source_of(item, type)}
                                : in.scope().call_value(item.name));
  }
  return values;
}

Execute decode_call(Decoder& in) {
  in.accept("uni");
  std::vector<CallValue> results = take_call_values(in);
  std::string_view name = take_name(in);
  std::vector<CallValue> arguments = take_call_values(in);
  if (in.operands_left() != 0) take_name(in);  // The prototype of an indirect call.

  const Function* function = in.scope().find_function(name);
  if (function != nullptr && !function->has_body) {
    return decode_system_call(in, name, arguments, results);
  }
  Slot callee = in.scope().symbol(name).slot;
  return [=](Warp& warp, LaneMask lanes) {
    for_each_value(warp[callee], ~0ULL, lanes, [&](uint64_t address, LaneMask alike) {
      const auto& routines = warp.state().machine.program.routine_at;
      auto routine = routines.find(address);
      if (routine == routines.end()) {
        throw Fault(FaultKind::out_of_bounds,
                    "calls a pointer that is not a function which this kernel names",
                    first_lane(alike));
      }
      call(warp.state(), alike, routine->second, arguments, results);
    });
  };
}

Execute decode_ret(Decoder& in) {
  in.accept("uni");
  return [](Warp& warp, LaneMask lanes) { return_from_call(warp.state(), lanes); };
}

Execute decode_exit(Decoder&) {
  return [](Warp& warp, LaneMask lanes) { exit_kernel(warp.state(), lanes); };
}

Execute decode_trap(Decoder&) {
  return [](Warp&, LaneMask) { throw Fault(FaultKind::trap, "traps"); };
}

// How many registers of its block's pool would be missing if this warp's threads had `wanted`.
int missing_registers(const WarpState& state, int wanted) {
  int at_entry = *state.machine.program.registers_at_entry;
  int missing = wanted - at_entry;
  for (const auto& other : state.block.warps) {
    if (other.get() == &state) continue;
    missing += (other->flow.live() == 0 ? 0 : other->register_budget.value_or(at_entry)) - at_entry;
  }
  return missing * kWarpSize;
}

Execute decode_setmaxnreg(Decoder& in) {
  bool grows = in.expect_any({"inc", "dec"}) == "inc";
  in.expect_whole_warp();
  in.type({Type::u32});
  int64_t count = in.immediate();
  if (count < 24 || count > 256) in.fail("a thread may have 24 to 256 registers");
  bool may_wait = grows && in.scope().program().registers_at_entry;
  return [=](Warp& warp, LaneMask lanes) {
    WarpState& state = warp.state();
    agree_on_registers(state, count);
    auto try_finish = [=, &state] {
      if (may_wait && missing_registers(state, count) > 0) return false;
      state.register_budget = count;
      state.machine.activity.changed_anything = true;
      return true;
    };
    auto describe = [=, &state] {
      return format("waits for {} registers a thread, which is {} more than its block has free",
                    count, missing_registers(state, count));
    };
    warp.suspend(lanes, {try_finish, describe});
  };
}

// These change only how fast a kernel runs.
Execute decode_hint(Decoder& in) {
  in.ignore_the_rest();
  return [](Warp&, LaneMask) {};
}

}  // namespace

Mnemonics control_instructions() {
  return {
      {"bra", decode_bra},
      {"brx.idx", decode_brx},
      {"call", decode_call},
      {"ret", decode_ret},
      {"exit", decode_exit},
      {"trap", decode_trap},
      {"brkpt", decode_trap},
      {"nanosleep", decode_hint},
      {"pmevent", decode_hint},
      {"setmaxnreg", decode_setmaxnreg},
      {"prefetch", decode_hint},
      {"prefetchu", decode_hint},
      {"applypriority", decode_hint},
      {"cp.async.bulk.prefetch", decode_hint},
  };
}

}  // namespace ws::emulator
