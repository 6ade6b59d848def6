#include "ir/typing.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "arith/bounds.h"
#include "arith/facts.h"
#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/intrinsic.h"
#include "support/error.h"
#include "support/float_format.h"

namespace ws::ir {
namespace {

using dtypes::f32;
using dtypes::f64;

// Stands for a choice, which like these passes on the low bits of its operands.
constexpr Op kChoice = Op::Select;

bool is_short_float(DType dtype) { return dtype.is_float() && dtype.bits < 32; }

bool is_exact(const Expr& constant, DType dtype) {
  Expr wanted = cast(constant, f64);
  return std::isnan(wanted->float_value) ||
         equal(cast(cast(constant, dtype.element()), f64), wanted);
}

bool overflows(const Expr& constant, DType dtype) {
  double size = std::abs(cast(constant, f64)->float_value);
  return std::isfinite(size) && size > largest_finite(float_format(dtype.element()));
}

// Whether the float `to` has every value of `from`.
bool holds_all(DType to, DType from) {
  if (from.is_bool() || from.element() == to.element() || to.bits == 64) return true;
  if (to.bits == 32) return from.bits <= 32;
  return to.bits == 16 && from.bits <= 8 && from.kind != DType::E8M0;
}

CompileError mixed_signs(const Expr& is_signed, const Expr& is_unsigned) {
  return CompileError(format("{} may be negative, but {} is {}", is_signed, is_unsigned,
                             is_unsigned.dtype()))
      .help(format("cast both to int64 to keep the sign, or both to {} to wrap",
                   is_unsigned.dtype()));
}

CompileError was_rounded(const Expr& name) {
  if (is_per_element(name)) {
    return CompileError("a tile made of literals is used as a float64, but is rounded to float32")
        .help("write its literals as T.float64(...), or cast it to float32 if that is meant");
  }
  return CompileError(format("{} is used as a float64, but is rounded to float32", name))
      .help(format("declare it as `{}: T.float64 = ...`, or as T.float32 if that is meant", name));
}

// The dtype in which NumPy combines two integers.
DType numpy_promotion(DType a, DType b) {
  DType common = promote(a, b);
  if (a.kind == b.kind || common.is_signed() || common.bits >= 64) return common;
  return {DType::Int, uint16_t(common.bits * 2), common.lanes};
}

// Whether the result may be outside the range of the operands' dtype.
bool can_overflow(Op op) { return (op >= Op::Add && op <= Op::Mul) || op == Op::Shl; }

}  // namespace

bool Typing::Note::is_settled_by(DType to) const {
  return doubt == Doubt::none || (to.is_integer() && to.bits <= low_bits);
}

const Typing::Name* Typing::name_of(const Expr& e) const {
  if (e.op() != Op::Var && e.op() != Op::Load) return nullptr;
  auto found = names_.find(e.op() == Op::Var ? e.get() : e[0].get());
  return found == names_.end() || found->second.keep.dtype() != e.dtype() ? nullptr
                                                                          : &found->second;
}

Typing::Note Typing::note_of(const Number& value) const {
  const Expr& e = value.value;
  if (value.is_literal) {
    if (!e.dtype().is_float()) return {};
    return {.is_untyped = true, .is_rounded = !is_exact(e, f32), .wide = e};
  }
  if (auto found = notes_.find(e.get()); found != notes_.end()) return found->second;
  const Name* name = name_of(e);
  Note note = name != nullptr ? name->note : Note();
  if (note.is_untyped && !note.is_rounded) note.wide = cast(e, f64);
  if (note.dtype.is_void()) note.dtype = e.dtype();
  return note;
}

Expr Typing::noted(Expr e, Note note) {
  if (note.dtype.is_void()) note.dtype = e.dtype();
  if (note.dtype == e.dtype() && note.doubt == Doubt::none && !note.is_untyped) return e;
  if (e.op() == Op::Var) return e;
  // Folding may have given back an operand, which the note is not about.
  Stamping as_before(e->stamp);
  note.keep = make_node(ExprNode(*e.get()));
  if (e->own_effect > Effect::reads) note.keep = std::move(e);
  return notes_.insert_or_assign(note.keep.get(), note).first->second.keep;
}

bool Typing::may_be_negative(const Expr& e, std::vector<const Name*>& sources) const {
  if (!e.dtype().is_signed()) return e.dtype().is_float();
  auto negative = [&](const Expr& x) { return may_be_negative(x, sources); };
  switch (e.op()) {
    case Op::Int:
      return e->int_value < 0;
    case Op::Var:
    case Op::Load: {
      const Name* name = name_of(e);
      if (name == nullptr || !name->is_assigned || name->may_be_negative) return true;
      sources.push_back(name);
      return false;
    }
    case Op::Cast:
      return e[0].dtype().bits >= e.dtype().bits || negative(e[0]);
    case Op::FloorMod:
      return negative(e[1]);
    case Op::Shl:
    case Op::Shr:
      return negative(e[0]);
    case Op::Max:
    case Op::BitAnd:
      return negative(e[1]) && negative(e[0]);
    case Op::Sub:
    case Op::BitNot:
    case Op::Reinterpret:
      return true;
    case Op::Call:
      return e->name != "abs" && e->name != "clz" && e->name != "popcount" &&
             e->name != "tile_index" && e->name != "cuda.thread_rank";
    default:
      return std::ranges::any_of(e->args, negative);
  }
}

bool Typing::may_be_negative(const Expr& e) const {
  std::vector<const Name*> names;
  if (may_be_negative(e, names)) return true;
  for (uint64_t now = next_serial(); !names.empty();) {
    const Name* name = names.back();
    names.pop_back();
    if (std::exchange(name->trusted_sign, now) != now)
      names.insert(names.end(), name->sources.begin(), name->sources.end());
  }
  return false;
}

// Whether what is stored to `scalar` now reaches the use with this serial, on the next trip.
bool Typing::is_carried(const Expr& scalar, uint64_t use) const {
  return std::ranges::any_of(
      open_loops, [&](uint64_t began) { return scalar[0]->serial < began && began < use; });
}

Expr Typing::widened(const Number& value) const {
  Note note = note_of(value);
  if (!note.is_untyped) return cast(value.value, f64.with_lanes(value.value.dtype().lanes));
  if (note.wide) {
    visit(note.wide, [&](const Expr& e) {
      if (const Name* name = name_of(e)) name->trusted_digits = next_serial();
    });
    return note.wide;
  }
  Expr rounded = value.value;
  visit(value.value, [&](const Expr& e) {
    const Name* name = name_of(e);
    if (name != nullptr && name->note.is_rounded) rounded = e.op() == Op::Load ? e[0] : e;
  });
  throw was_rounded(rounded);
}

// Whether the float `dtype` has each value that `e` can take.
bool Typing::is_exact_in(const Expr& e, DType dtype) const {
  if (is_constant(e)) return is_exact(e, dtype);
  if (holds_all(dtype, e.dtype())) return true;
  return is_within(e, int64_t{2} << float_format(dtype.element()).mantissa_bits);
}

// Whether the integer `e` is known to be no larger than `most` in size.
bool Typing::is_within(const Expr& e, int64_t most) const {
  arith::Facts facts;
  visit(e, [&](const Expr& var) {
    const Name* name = var.op() == Op::Var ? name_of(var) : nullptr;
    if (name == nullptr || !name->range) return;
    facts.bind_range(var, make_int(name->range->first, var.dtype()),
                     make_int(name->range->second, var.dtype()));
  });
  return facts.within(e, -most, most);
}

void Typing::check_short_float(const Number& narrow, const Number& other, DType result) const {
  DType dtype = narrow.value.dtype().element();
  if (narrow.is_literal || !is_short_float(dtype) || result.element() != dtype) return;
  const Expr& e = other.value;
  if (is_exact_in(e, dtype)) return;
  std::string value = other.is_literal ? literal_text(e) : format("{}, which is {}", e, e.dtype());
  throw CompileError(format("this would be computed in {}, which cannot hold {}", dtype, value))
      .help(format("cast {} to float32, or the other operand to {}", narrow.value, dtype));
}

// Of a scalar integer. What a name held at first says nothing in a loop that may assign to it.
arith::Range Typing::range_of(const Expr& e) const {
  arith::KnownBounds known;
  visit(e, [&](const Expr& part) {
    if (part.op() == Op::Call && part->name == "tile_element") {
      if (auto range = note_of({part}).range) known[part] = {*range};
    }
    const Name* name = name_of(part);
    if (name == nullptr || !arith::is_word(part.dtype())) return;
    if (name->range) {
      known[part] = {{name->range->first, name->range->second - 1}};
    } else if (name->first_value && (part.op() == Op::Var || !is_carried(part, UINT64_MAX))) {
      known[part] = {*name->first_value};
    } else if (arith::is_word(name->note.dtype) && name->note.doubt == Doubt::none) {
      known[part] = {arith::range_of(name->note.dtype)};
    }
  });
  return arith::BoundsFinder(known).of(e).range;
}

bool Typing::holds_data(const Expr& e) const {
  if (const Name* name = name_of(e)) return name->holds_data;
  if (e->own_effect != Effect::none) return true;
  return std::ranges::any_of(e->args, [&](const Expr& arg) { return holds_data(arg); });
}

void Typing::require_whole(const Number& value) const {
  Note note = note_of(value);
  if (note.doubt == Doubt::none) return;
  const Expr& e = value.value;
  DType dtype = note.dtype.element();
  int bits = note.low_bits;
  CompileError error(format("it is not clear whether {} wraps at {} bits", e, bits));
  switch (note.doubt) {
    case Doubt::long_literal:
      throw std::move(error)
          .note("it comes of a uint32 and a literal too large for int32")
          .help("to wrap, write the literal as T.uint32(...); for 64 bits, as T.uint64(...)");
    case Doubt::sign_bit:
    case Doubt::sign_bit_mask:
      throw CompileError(format("it is not clear whether {} can be negative", e))
          .note(format("it comes of a literal that Python reads as positive, and int{} as negative",
                       bits))
          .help(format("cast the other operand with T.uint{}(...) for Python's reading, or the "
                       "result with T.int{}(...) to keep the sign",
                       bits, bits));
    case Doubt::narrow_integer:
      throw std::move(error)
          .note(format("beside a literal, NumPy stays in {}, but a literal is an int32", dtype))
          .help(format("to keep the value, cast the {} operand with T.int32(...); to wrap, cast "
                       "the result with T.{}(...)",
                       dtype, dtype));
    default:
      throw std::move(error)
          .note("it comes of signed and unsigned operands")
          .help(format("to wrap, cast it to uint{}; otherwise, cast its operands to a wider type",
                       bits));
  }
}

void Typing::check_use(const Expr& value, bool as_index) const {
  Note note = note_of({value});
  // An index of mixed signs is in range only if it has not wrapped.
  bool is_spared = !as_index || (note.doubt == Doubt::mixed_signs && note.low_bits >= 32);
  if (!is_spared || !note.is_settled_by(value.dtype())) require_whole({value});
}

std::pair<Expr, Expr> Typing::operands(Op op, const Number& a, const Number& b) const {
  auto is_double = [](const Number& x) {
    return !x.is_literal && x.value.dtype().element() == f64;
  };
  if (is_double(a) && note_of(b).is_untyped) return {a.value, widened(b)};
  if (is_double(b) && note_of(a).is_untyped) return {widened(a), b.value};
  return typed_operands(op, a, b);
}

Expr Typing::compare(Op op, const Number& a, const Number& b) const {
  for (auto [self, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    bool tests_bits = (op == Op::Eq || op == Op::Ne) && as_int(other->value) >= 0 &&
                      note_of(*self).doubt == Doubt::sign_bit_mask;
    if (!tests_bits) require_whole(*self);
  }
  for (auto [literal, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    DType dtype = other->value.dtype();
    if (literal->is_literal && !other->is_literal && is_short_float(dtype) &&
        overflows(literal->value, dtype)) {
      DType wide = f32.with_lanes(dtype.lanes);
      return ws::binary(op, cast(a.value, wide), cast(b.value, wide));
    }
    if (literal->is_literal && !other->is_literal && dtype.is_integer() &&
        literal->value.op() == Op::Float && !is_exact(literal->value, dtype)) {
      DType wide = f64.with_lanes(dtype.lanes);
      return ws::binary(op, cast(a.value, wide), cast(b.value, wide));
    }
  }
  auto [x, y] = operands(op, a, b);
  DType p = x.dtype();
  DType q = y.dtype();
  if (p.element() == q.element() || !p.is_number() || !q.is_number()) return ws::binary(op, x, y);
  DType common = promote(p, q);
  if (common.is_float()) {
    if (!holds_all(common, p) || !holds_all(common, q)) common = f32.with_lanes(common.lanes);
    // A float32 has too few digits for an int32.
    auto is_long = [](DType t) { return t.is_integer() && t.bits > 16; };
    if (is_long(p) || is_long(q)) {
      common = f64.with_lanes(common.lanes);
      return ws::binary(op, cast(widened(a), common), cast(widened(b), common));
    }
  } else if (common.is_unsigned() && (may_be_negative(x) || may_be_negative(y))) {
    if (common.bits == 128) throw p.is_signed() ? mixed_signs(x, y) : mixed_signs(y, x);
    common = {DType::Int, uint16_t(common.bits * 2), common.lanes};
  }
  return ws::binary(op, cast(x, common), cast(y, common));
}

void Typing::note_integers(Op op, const Number& a, const Number& b, const Expr& result,
                           Note& note) const {
  bool wraps = op <= Op::Mul || (op >= Op::BitAnd && op <= Op::Shl) || op == kChoice;
  auto right = as_int(b.value);
  if (op == Op::FloorMod && right > 0 && std::has_single_bit(uint64_t(*right))) wraps = true;
  auto masks = [&](const Number& x, int bits) {
    uint64_t mask = uint64_t(x.value->int_value) - (op == Op::FloorMod ? 1 : 0);
    bool small = as_int(x.value) >= 0 && int(std::bit_width(mask)) <= bits;
    if (op == Op::FloorMod) return small;
    return op == Op::BitAnd &&
           (small || (x.value.dtype().is_unsigned() && x.value.dtype().bits <= bits &&
                      note_of(x).low_bits == 0));
  };
  for (auto [self, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    Note own = note_of(*self);
    if (own.low_bits == 0 || (wraps && masks(*other, own.low_bits))) continue;
    bool is_count = self == &b && (op == Op::Shl || op == Op::FloorMod);
    if (!wraps || is_count || note.dtype.bits > own.low_bits) require_whole(*self);
    note.low_bits = own.low_bits;
    if (note.doubt != Doubt::mixed_signs)
      note.doubt = own.doubt == Doubt::sign_bit_mask ? Doubt::sign_bit : own.doubt;
  }
  DType dtype = result.dtype();
  note_sign_bit(op, a, b, dtype, note);
  if (note.doubt == Doubt::none && note.dtype.bits < dtype.bits && can_overflow(op) &&
      !(arith::is_word(dtype) && range_of(result).within(arith::range_of(note.dtype)))) {
    note.low_bits = note.dtype.bits;
    note.doubt = Doubt::narrow_integer;
  }
  for (auto [self, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const Expr& e = self->value;
    if (self->is_literal && op <= Op::Mul && other->value.dtype().element() == dtypes::u32 &&
        !other->is_literal && as_int(e) > INT32_MAX && as_int(e) <= UINT32_MAX &&
        self->numpy.bits <= 32 && note.doubt != Doubt::mixed_signs) {
      note.low_bits = 32;
      note.doubt = Doubt::long_literal;
    }
    if (!dtype.is_unsigned() || op == Op::BitAnd || (self == &b && op >= Op::Shl && op <= Op::Shr))
      continue;
    const Name* name = self->is_literal ? nullptr : name_of(e);
    bool is_signed = e.dtype().is_signed() && !self->is_literal && !is_constant(e);
    bool differs = op == Op::Sub && (is_signed || (name != nullptr && name->is_python_int));
    if (!differs && !may_be_negative(e)) continue;
    if (!wraps || op == Op::FloorMod) {
      if (wraps && self == &a) continue;
      throw mixed_signs(self->is_literal ? literal_alone(e) : e, other->value);
    }
    note.low_bits = dtype.bits;
    note.doubt = Doubt::mixed_signs;
  }
}

// In a bit operation a literal takes the other operand's dtype, whose sign bit it may set.
void Typing::note_sign_bit(Op op, const Number& a, const Number& b, DType dtype, Note& note) const {
  if (op < Op::BitAnd || op > Op::Shr || !dtype.is_signed() || a.is_literal == b.is_literal) return;
  const Expr& literal = a.is_literal ? a.value : b.value;
  const Expr& other = a.is_literal ? b.value : a.value;
  if (dtype.bits > 64 || arith::value_of(literal) <= arith::range_of(dtype.element()).max) return;
  if (op >= Op::Shl && b.is_literal) return;
  if (op == Op::Shr) {
    throw CompileError(format("Python would shift zeros into {}, but beside {} it is a negative {}",
                              literal_text(literal), other, dtype))
        .help(format("write the literal as T.uint{}(...) and cast the count to that, or as "
                     "T.int{}(...) to shift ones in",
                     dtype.bits, dtype.bits));
  }
  if (op == Op::BitAnd && note.doubt == Doubt::none && !may_be_negative(other)) return;
  note.low_bits = dtype.bits;
  note.doubt = op == Op::BitAnd ? Doubt::sign_bit_mask : Doubt::sign_bit;
}

Expr Typing::combine(Op op, const Number& a, const Number& b, const Combine& apply) {
  auto [x, y] = operands(op == kChoice ? Op::Add : op, a, b);
  Expr result = apply(x, y);
  DType dtype = result.dtype();
  if (!dtype.is_number() || dtype.is_bool()) return result;
  Note p = note_of(a);
  Note q = note_of(b);
  Note note{.dtype = dtype};
  // NumPy gives a literal the other operand's dtype, unless that would make a float an integer.
  auto adapts = [](const Number& value, const Note& own, const Note& other) {
    if (other.dtype.is_float()) return value.is_literal || own.is_untyped;
    return other.dtype.is_integer() && value.is_literal && !own.is_untyped &&
           is_exact(value.value, other.dtype);
  };
  const Number& literal = a.is_literal ? a : b;
  DType beside = a.is_literal ? q.dtype : p.dtype;
  if (literal.numpy.is_integer() && beside.is_integer()) {
    DType common = numpy_promotion(literal.numpy, beside);
    if (common.bits < dtype.bits) note.dtype = common;
  } else if (adapts(a, p, q)) {
    note.dtype = q.dtype;
  } else if (adapts(b, q, p)) {
    note.dtype = p.dtype;
  } else if (!a.is_literal && !b.is_literal && (p.dtype != x.dtype() || q.dtype != y.dtype())) {
    note.dtype = promote(p.dtype, q.dtype);
  }
  note.dtype.lanes = dtype.lanes;
  if (!dtype.is_float()) {
    note_integers(op, a, b, result, note);
    return noted(result, note);
  }
  require_whole(a);
  require_whole(b);
  check_short_float(a, b, dtype);
  check_short_float(b, a, dtype);
  auto is_typed = [](const Number& value, const Note& own) {
    return value.value.dtype().is_float() && !own.is_untyped;
  };
  if (dtype == f32 && !is_typed(a, p) && !is_typed(b, q)) {
    auto is_lost = [](const Note& own) { return own.is_untyped && !own.wide; };
    auto wide = [](const Number& value, const Note& own) {
      return own.wide ? own.wide : cast(value.value, f64);
    };
    auto is_long = [](const Number& value) {
      return value.is_literal ? !is_exact(value.value, f32) : value.value.dtype().bits > 32;
    };
    note.is_untyped = true;
    note.is_rounded =
        p.is_rounded || q.is_rounded || is_long(a) || is_long(b) ||
        (op == Op::Div && !(is_constant(y) && is_exact(ws::binary(op, 1, cast(y, f64)), f32)));
    if (!is_lost(p) && !is_lost(q)) note.wide = apply(wide(a, p), wide(b, q));
  }
  return noted(result, note);
}

// The result in the dtype that NumPy gives it for one of its scalars, if the language's may be too
// narrow; otherwise null.
Expr Typing::promoted_as_in_numpy(Op op, const Number& a, const Number& b) {
  const Number& given = a.is_literal ? a : b;
  const Number& other = a.is_literal ? b : a;
  DType dtype = other.value.dtype();
  if (!given.numpy.is_integer() || other.is_literal || !dtype.is_integer()) return {};
  DType common = numpy_promotion(given.numpy, note_of(other).dtype);
  bool on_bits = op >= Op::BitAnd && op <= Op::Shr;
  DType usual = on_bits ? dtype : promote(dtype, literal_alone(given.value).dtype());
  bool is_long = dtype.element() == dtypes::u32 && usual.bits == 64 && common.bits == 64;
  if (common.bits <= usual.bits && !is_long) return {};
  bool fits = is_exact(given.value, usual);
  bool counts = op <= Op::Sub && dtype.element() == dtypes::i32 && !holds_data(other.value);
  if (fits && !is_long && (counts || !can_overflow(op))) return {};
  Number wide{convert(other, common)};
  Number constant{cast(given.value, common.element())};
  Expr result = a.is_literal ? binary(op, constant, wide) : binary(op, wide, constant);
  bool is_small =
      fits && !is_long && usual.element() == dtypes::i32 && is_within(result, INT32_MAX);
  return is_small ? Expr() : result;
}

Expr Typing::binary(Op op, const Number& a, const Number& b) {
  if (is_comparison(op)) return compare(op, a, b);
  if (Expr wide = promoted_as_in_numpy(op, a, b)) return wide;
  return combine(op, a, b, [op](const Expr& x, const Expr& y) { return ws::binary(op, x, y); });
}

Expr Typing::choice(const Number& a, const Number& b, const Combine& choose) {
  return combine(kChoice, a, b, choose);
}

Expr Typing::unary(const Expr& value, const std::function<Expr(const Expr&)>& apply) {
  Note note = note_of({value});
  if (note.wide) note.wide = apply(note.wide);
  const Name* name = name_of(value);
  if (name != nullptr && name->is_python_int)
    note = {.doubt = Doubt::mixed_signs, .low_bits = value.dtype().bits};
  if (note.doubt == Doubt::sign_bit_mask) note.doubt = Doubt::sign_bit;
  Expr result = apply(value);
  if (note.doubt == Doubt::none && note.dtype.is_integer() &&
      note.dtype.bits < value.dtype().bits &&
      !(arith::is_word(value.dtype()) && range_of(result).within(arith::range_of(note.dtype)))) {
    note.low_bits = note.dtype.bits;
    note.doubt = Doubt::narrow_integer;
  }
  return noted(result, note);
}

Expr Typing::call(const Expr& call, const std::vector<Number>& args) {
  Note note{.is_untyped = call.dtype() == f32 && call->own_effect == Effect::none && !args.empty(),
            .is_rounded = true};
  std::vector<Parameter> params = parameters(*find_intrinsic(call->name));
  Arguments given = call->args;
  Arguments wide = call->args;
  bool is_lost = false;
  for (size_t i = 0; i < std::min(args.size(), params.size()); ++i) {
    const Expr& arg = args[i].value;
    DType dtype = call[i].dtype();
    bool is_generic = params[i].type == "T" || params[i].type == "F";
    note.is_untyped = note.is_untyped && is_generic;
    if (!dtype.is_number()) continue;
    Note own = note_of(args[i]);
    if (call->name == "abs" || !own.is_settled_by(dtype)) require_whole(args[i]);
    if (dtype == f64 && own.is_untyped) given[i] = widened(args[i]);
    if (!is_generic) continue;
    bool loses = dtype.is_integer()
                     ? arg.dtype().is_float() && !(is_constant(arg) && is_exact(arg, dtype))
                     : is_short_float(dtype) && !arg.dtype().is_float() && !is_exact_in(arg, dtype);
    if (dtype.is_integer() && !args[i].is_literal && own.dtype.bits > dtype.bits) loses = true;
    if (loses) {
      throw CompileError(format("T.{} works on {} here, which cannot hold {}", call->name, dtype,
                                args[i].is_literal ? literal_text(arg) : to_text(arg)))
          .help(format("cast it to {} if that is meant, or use a wider dtype", dtype));
    }
    if (!args[i].is_literal && !own.is_untyped && own.dtype.is_float() == dtype.is_float())
      note.dtype = note.dtype.is_void() ? own.dtype : promote(note.dtype, own.dtype);
    if (arg.dtype().is_float() && !own.is_untyped) note.is_untyped = false;
    is_lost = is_lost || (own.is_untyped && !own.wide);
    if (note.is_untyped) wide[i] = own.wide ? own.wide : cast(arg, f64);
  }
  Expr result = with_args(call, given);
  if (call->own_effect != Effect::none || note.dtype.is_float() != call.dtype().is_float())
    note.dtype = {};
  if (call.dtype().is_bool()) return result;
  if (note.is_untyped && !is_lost) note.wide = intrinsic(call->name, wide);
  note.is_rounded = note.is_untyped;
  return noted(result, note);
}

Expr Typing::convert(const Number& value, DType dtype) {
  if (value.is_literal) return literal_as(value.value, dtype);
  const Expr& e = value.value;
  Note note = note_of(value);
  if (!note.is_settled_by(dtype)) require_whole(value);
  if (dtype.element() == f64 && note.is_untyped) return cast(widened(value), dtype);
  if (dtype != e.dtype() || (note.dtype == dtype && note.doubt == Doubt::none && !note.is_untyped))
    return cast(e, dtype);
  // The same value, in a node of its own that has no note.
  if (e.op() == Op::Var) {
    DType twin{dtype.is_signed() ? DType::UInt : DType::Int, dtype.bits, dtype.lanes};
    if (note.doubt != Doubt::none) return cast(cast(e, twin), dtype);
    return dtype.is_integer() ? cast(cast(e, note.dtype), dtype) : e;
  }
  if (e->own_effect > Effect::reads) return e;
  Stamping as_before(e->stamp);
  Expr copy = make_node(ExprNode(*e.get()));
  notes_[copy.get()] = {.dtype = dtype, .keep = copy};
  return copy;
}

Expr Typing::cast_to(const Number& value, DType dtype) {
  Expr result = convert(value, dtype);
  if (dtype.is_integer()) origins_.typed.try_emplace(result.get(), result);
  return result;
}

void Typing::infer(const Expr& name, const Number& value) {
  Note note = note_of(value);
  note.wide = note.keep = {};
  Name made{.note = note, .keep = name, .is_inferred = true, .is_assigned = true};
  made.may_be_negative = name.dtype().is_signed() && may_be_negative(value.value, made.sources);
  made.holds_data = name.dtype().is_integer() && holds_data(value.value);
  if (arith::is_word(note.dtype) && note.dtype.bits < 32 && note.doubt == Doubt::none)
    made.first_value = range_of(value.value);
  if (name.op() == Op::Load) origins_.inferred.insert(name[0].get());
  names_[name.op() == Op::Var ? name.get() : name[0].get()] = std::move(made);
}

Expr Typing::stand_in(const Expr& element, const Number& value) {
  Note note = note_of(value);
  if (!value.is_literal) note.wide = note.wide && !note.is_rounded ? cast(element, f64) : Expr();
  bool is_narrow = arith::is_word(note.dtype) && note.dtype.bits < element.dtype().bits;
  note.range = is_narrow ? std::optional(range_of(value.value)) : std::nullopt;
  return noted(element, note);
}

bool Typing::fits(const Expr& value, DType from, DType to) const {
  if (from.is_bool() || from.element() == to.element()) return true;
  if (is_constant(value)) {
    if (to.is_float()) return to.bits >= 32 || is_exact(value, to);
    return from.is_integer() && to.is_integer() && is_exact(value, to);
  }
  if ((value.op() == Op::IfThenElse || value.op() == Op::Select) && is_constant(value[1]) &&
      is_constant(value[2]))
    return fits(value[1], from, to) && fits(value[2], from, to);
  if (to.is_float()) return holds_all(to, from) || is_exact_in(value, to);
  if (!from.is_integer() || !to.is_integer()) return false;
  if (value.op() == Op::FloorMod || value.op() == Op::BitAnd) {
    if (arith::is_word(value.dtype()) && arith::is_word(to) &&
        range_of(value).within(arith::range_of(to)))
      return true;
  }
  if (from.is_unsigned()) return to.bits > from.bits;
  return to.bits >= from.bits && (to.is_signed() || !may_be_negative(value));
}

void Typing::check_narrowing(const Expr& target, const Number& value) const {
  Note note = note_of(value);
  DType to = target.dtype();
  DType from = value.is_literal ? value.value.dtype() : note.dtype;
  bool wraps = note.doubt == Doubt::mixed_signs && name_of(target)->note.low_bits == 0;
  if (!from.is_number() || (!wraps && fits(value.value, from, to))) return;
  const Expr& name = target[0];
  std::string given = value.is_literal ? literal_text(value.value)
                      : wraps          ? "a result of signed and unsigned operands"
                                       : format("this {}", from);
  throw CompileError(
      format("{} is {}, as its first value was, and cannot hold {}", name, to, given))
      .help(format("to keep the value, use a new name or declare a wider `{}: T.<dtype> = ...`; to "
                   "convert it, write T.{}(...)",
                   name, to));
}

Expr Typing::assign(const Expr& target, const Number& value) {
  DType dtype = target.dtype();
  if (name_of(target) == nullptr) return convert(value, dtype);
  Name& name = names_[target[0].get()];
  Note note = note_of(value);
  const Expr& e = value.value;
  bool may_wrap = !value.is_literal && e.dtype().bits + e.dtype().is_unsigned() > dtype.bits;
  bool is_negative = dtype.is_signed() && (may_wrap || may_be_negative(e, name.sources));
  if (name.is_inferred) check_narrowing(target, value);
  bool is_untyped = name.is_inferred && dtype == f32 && note.is_untyped;
  bool is_rounded = is_untyped && note.is_rounded;
  if (is_negative && is_carried(target, name.trusted_sign)) {
    throw CompileError(
        format("{} may become negative, but this loop uses it beside an unsigned value", target[0]))
        .help("cast the two to one dtype where they meet");
  }
  if (is_rounded && is_carried(target, name.trusted_digits)) throw was_rounded(target[0]);
  name.is_assigned = true;
  name.may_be_negative = name.may_be_negative || is_negative;
  name.note.is_rounded = is_untyped && (is_rounded || name.note.is_rounded);
  name.note.is_untyped = is_untyped;
  name.first_value.reset();
  name.holds_data = name.holds_data || (dtype.is_integer() && holds_data(e));
  bool has_sign_bit = note.doubt == Doubt::sign_bit || note.doubt == Doubt::sign_bit_mask;
  if (name.is_inferred && has_sign_bit && name.note.doubt == Doubt::none) {
    // The name takes on the doubt, which it cannot pass to what a loop has already read.
    if (note.low_bits != dtype.bits || is_carried(target, UINT64_MAX)) require_whole(value);
    name.note.low_bits = dtype.bits;
    name.note.doubt = Doubt::sign_bit;
  }
  if (name.note.doubt == Doubt::sign_bit_mask && note.doubt != Doubt::sign_bit_mask)
    name.note.doubt = Doubt::sign_bit;
  bool stays_in_doubt = name.note.doubt != Doubt::none && note.doubt != Doubt::none &&
                        note.low_bits >= name.note.low_bits && dtype.is_integer();
  if (stays_in_doubt) return cast(value.value, dtype);
  // A name that was wide only because of a literal may be given a value that is wide itself.
  if (name.note.doubt == Doubt::none && !name.note.dtype.is_void() && name.note.dtype != dtype &&
      (value.is_literal ? !is_exact(e, name.note.dtype) : note.dtype != name.note.dtype)) {
    name.note.dtype = dtype;
  }
  return convert(value, dtype);
}

void Typing::declare_count(const Expr& var, const Expr& extent) {
  Name count{.keep = var, .is_assigned = true};
  if (as_int(extent) > 0) count.range = {0, *as_int(extent)};
  names_[var.get()] = std::move(count);
}

void Typing::forget(const Expr& target) {
  if (name_of(target) == nullptr) return;
  Name& name = names_[target[0].get()];
  name.may_be_negative = true;
  name.note = {};
  name.first_value.reset();
  name.holds_data = true;
}

void Typing::declare_loop(const For& loop, const Expr& start, const Expr& stop, bool is_typed) {
  require_whole({start});
  require_whole({stop});
  DType dtype = loop.var.dtype();
  if (dtype.is_unsigned() && !is_typed) {
    if (may_be_negative(start)) throw mixed_signs(start, stop);
    if (may_be_negative(stop)) throw mixed_signs(stop, start);
  }
  Name index{.keep = loop.var, .is_assigned = true};
  if (is_typed) origins_.typed.try_emplace(loop.var.get(), loop.var);
  index.is_python_int = dtype.is_unsigned() && !is_typed;
  if (auto first = as_int(start), last = as_int(stop); first && last && first != last)
    index.range = first < last ? std::pair(*first, *last) : std::pair(*last, *first + 1);
  bool falls = may_be_negative(loop.step, index.sources);
  index.may_be_negative = may_be_negative(start, index.sources) ||
                          (falls && !is_int(stop, -1) && may_be_negative(stop, index.sources));
  names_[loop.var.get()] = std::move(index);
}

}  // namespace ws::ir
