#include "ptx/helper_call.h"

#include "expr/ops.h"
#include "ptx/arguments.h"
#include "support/error.h"

namespace ws::ptx {
namespace {

// The helpers test a 32-bit word against zero.
Expr predicate_word(const Expr& value) {
  return cast(value.dtype().bits == 32 ? value : as_condition(value), dtypes::u32);
}

// A constant term is added last, where the assembler folds it into the instruction. Inside the
// offset, NVRTC may turn it into an `or`, and each access then needs a register of its own.
Expr shared_address(const Expr& pointer) {
  int bits = pointer->type.pointee.bits;
  if (pointer.op() == Op::Address && pointer[1].op() == Op::Add && is_constant(pointer[1][1]) &&
      bits % 8 == 0) {
    auto bytes = [&](const Expr& term) { return cast(term, dtypes::u32) * (bits / 8); };
    return shared_address(pointer[0]) + bytes(pointer[1][0]) + bytes(pointer[1][1]);
  }
  return make_call("cuda.cvta_generic_to_shared", dtypes::u32, Effect::none, {pointer});
}

Expr passed_as(const Expr& value, DType dtype) {
  if (value.dtype() == dtype) return value;
  if (value.dtype().is_pointer() && dtype == dtypes::u32) return shared_address(value);
  bool changes_kind = value.dtype().is_pointer() || dtype.is_pointer();
  return changes_kind ? reinterpret(value, dtype) : cast(value, dtype);
}

// Sorts a call's operands into what goes in the helper's text and what is passed to it.
class CallSplitter {
 public:
  explicit CallSplitter(const Call& call) : call_(call) {
    std::vector<Argument> arguments(call.operands.begin(), call.operands.end());
    std::span<const Argument> rest = arguments;
    for (const Place& place : call.form->places) {
      add(place, rest.first(place.lanes));
      rest = rest.subspan(place.lanes);
    }
    specialization.predicated = bool(call.pred);
    specialization.preserve_dst = call.preserve_dst;
    if (call.pred) passed.push_back(predicate_word(call.pred));
  }

  Specialization specialization;
  std::vector<Expr> passed;

 private:
  void add(const Place& place, std::span<const Argument> lanes) {
    if (place.kind() == Parameter::Kind::reg) {
      add_registers(place, lanes);
    } else if (!lanes.empty() && place.is_address()) {
      passed.push_back(passed_as(lanes[0].expr, place.address_dtype()));
      if (lanes[0].offset) add_offset(place, lanes[0].offset);
    } else if (!lanes.empty()) {
      specialization.immediates.push_back(constant(place, lanes[0].expr));
    }
    if (place.kind() == Parameter::Kind::addr) ++addresses_;
  }

  void add_registers(const Place& place, std::span<const Argument> lanes) {
    DType dtype = specialization.dtypes.emplace_back(register_dtype(place, lanes));
    for (int lane = 0; lane < place.lanes; ++lane) {
      const Argument& argument = lanes[lane];
      if (argument.kind == Argument::sink) {
        specialization.sinks.push_back(lane_name(place, lane));
      } else if (place.is_predicate() && !place.parameter->written) {
        passed.push_back(predicate_word(argument.expr));
      } else {
        passed.push_back(passed_as(argument.expr, dtype));
      }
    }
  }

  void add_offset(const Place& place, const Expr& offset) {
    constant(place, offset);
    if (std::string problem = offset_problem(offset); !problem.empty()) {
      throw CompileError(
          format("{}: operand '{}' {}", opcode(call_), place.parameter->name, problem));
    }
    if (offset->int_value != 0) specialization.offsets.emplace_back(addresses_, offset->int_value);
  }

  std::string constant(const Place& place, const Expr& value) const {
    std::string text = immediate_text(value);
    if (!text.empty()) return text;
    throw CompileError(format("{}: immediates and address offsets must be compile-time constants, "
                              "but operand '{}' has {}",
                              opcode(call_), place.parameter->name, value))
        .help("use a Python number, or the index of a T.unroll loop");
  }

  const Call& call_;
  int addresses_ = 0;
};

}  // namespace

HelperCall as_helper_call(const Call& call) {
  CallSplitter parts(call);
  return {std::move(parts.specialization), std::move(parts.passed)};
}

}  // namespace ws::ptx
