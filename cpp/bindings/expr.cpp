#include "bindings/expr.h"

#include <unordered_set>

#include "expr/ops.h"
#include "expr/visit.h"
#include "ir/function_builder.h"
#include "ir/intrinsic.h"
#include "support/error.h"
#include "support/float_format.h"

namespace ws::bindings {
namespace {

std::string describe(py::handle value) {
  return format("{} ({})", std::string(py::repr(value)).substr(0, 60),
                Py_TYPE(value.ptr())->tp_name);
}

Expr integer_literal(py::handle value) {
  py::int_ number(py::reinterpret_borrow<py::object>(value));
  int overflow = 0;
  int64_t small = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow == 0) return make_int(small, dtypes::i64);
  if (overflow > 0 && number.attr("bit_length")().cast<int>() == 64) {
    return make_int(int64_t(number.cast<uint64_t>()), dtypes::u64);
  }
  throw CompileError("this integer does not fit in 64 bits");
}

// Void for one of Python's own numbers.
DType numpy_dtype(py::handle value, const Expr& literal) {
  if (PyLong_Check(value.ptr()) || PyFloat_CheckExact(value.ptr()) || literal.dtype().is_bool() ||
      !py::hasattr(value, "itemsize"))
    return {};
  auto bits = uint16_t(8 * value.attr("itemsize").cast<int>());
  if (literal.op() == Op::Float) return {DType::Float, bits};
  return {value.attr("dtype").attr("kind").cast<char>() == 'u' ? DType::UInt : DType::Int, bits};
}

// What a dtype object of ours, torch's or NumPy's stands for.
std::optional<std::string> dtype_name(py::handle value) {
  if (as_expr(value) != nullptr) return std::nullopt;
  if (py::object name = py::getattr(value, "dtype", value); py::isinstance<py::str>(name))
    return name.cast<std::string>();
  if (std::string_view(Py_TYPE(value.ptr())->tp_name) == "torch.dtype") {
    std::string name = std::string(py::str(value)).substr(std::string_view("torch.").size());
    return name == "float4_e2m1fn_x2" ? "float4_e2m1fnx2" : name;
  }
  py::module_ numpy = py::module_::import("numpy");
  // Python's own `float` and `int` are left out: NumPy gives them 64 bits, and kernels 32.
  bool is_scalar_type = PyType_Check(value.ptr()) && py::hasattr(value, "dtype");
  if (!is_scalar_type && !py::isinstance(value, numpy.attr("dtype"))) return std::nullopt;
  return py::str(numpy.attr("dtype")(value));
}

ir::Typing* typing() {
  ir::FunctionBuilder* builder = ir::FunctionBuilder::running();
  return builder != nullptr ? builder->typing() : nullptr;
}

size_t distinct_terms(const Expr& e, std::unordered_set<const ExprNode*>& seen) {
  if (!e->args.empty() && !seen.insert(e.get()).second) return 1;
  size_t terms = 1;
  for (const Expr& arg : e->args) terms += distinct_terms(arg, seen);
  return terms;
}

Expr apply(Op op, py::handle a, py::handle b) {
  if (ir::Typing* rules = typing()) return bounded(rules->binary(op, to_number(a), to_number(b)));
  auto [left, right] = typed_operands(op, to_number(a), to_number(b));
  bool numbers = left.dtype().is_number() && right.dtype().is_number();
  if (is_comparison(op) && numbers && ir::FunctionBuilder::is_building_tirx()) {
    DType common = promote(left.dtype(), right.dtype());
    return binary(op, cast(left, common), cast(right, common));
  }
  return binary(op, left, right);
}

Expr apply_unary(const Expr& e, const std::function<Expr(const Expr&)>& operation) {
  ir::Typing* rules = typing();
  return rules != nullptr ? rules->unary(ir::read_now(e), operation) : operation(e);
}

Expr choose(py::handle a, py::handle b, const ir::Typing::Combine& choice) {
  if (ir::Typing* rules = typing())
    return bounded(rules->choice(to_number(a), to_number(b), choice));
  auto [left, right] = typed_operands(Op::Add, to_number(a), to_number(b));
  return choice(left, right);
}

Expr convert(py::handle value, DType dtype) {
  ir::Typing* rules = typing();
  return rules != nullptr ? rules->cast_to(to_number(value), dtype)
                          : cast(to_expr(value, dtype), dtype);
}

std::vector<Expr> arguments_from(const py::sequence& values, Expr (*convert)(py::handle)) {
  std::vector<Expr> args;
  for (const auto& value : values) {
    args.push_back(py::isinstance<py::str>(value) ? make_string(value.cast<std::string>())
                                                  : convert(value));
  }
  return args;
}

// Python's operators. Leaving `==` to the other object lets `x == None` be False.
py::object apply_operator(Op op, py::handle a, py::handle b) {
  for (py::handle side : {a, b}) {
    if (as_expr(side) == nullptr && !as_literal(side)) {
      return py::reinterpret_borrow<py::object>(Py_NotImplemented);
    }
  }
  if (op == Op::Div) {
    auto [left, right] = typed_operands(op, to_number(a), to_number(b));
    DType dtype = promote(left.dtype(), right.dtype());
    if (dtype.is_signed() || dtype.is_bool() || (dtype.is_unsigned() && typing() != nullptr)) {
      throw CompileError(format("`/` is ambiguous on {} operands", dtype))
          .help("use // to round down, T.truncdiv to round as C does, or cast to a float");
    }
  }
  return py::cast(apply(op, a, b));
}

// A square, and any power of an integer, is a product: exact, and far quicker than T.pow.
Expr power(py::handle a, py::handle b) {
  auto [base, exponent] = typed_operands(Op::Mul, to_number(a), to_number(b));
  DType dtype = promote(base.dtype(), exponent.dtype());
  bool is_two = exponent.op() == Op::Float && exponent->float_value == 2;
  int64_t count = is_two ? 2 : as_int(exponent).value_or(-1);
  if (dtype.is_float() && count != 2) {
    Expr call = ir::intrinsic("pow", {base, exponent});
    return typing() != nullptr ? typing()->call(call, {to_number(a), to_number(b)}) : call;
  }
  if (count < 0 || count > 64) {
    throw CompileError(
        format("the exponent of an integer is a constant from 0 to 64, not {}", exponent))
        .help("use 1 << n for a power of two, or cast the base to a float");
  }
  if (count == 0) return make_int(1, dtype);
  // As a choice between the two would be, so that NumPy's dtype for it is remembered.
  py::object factor = py::cast(base.dtype() == dtype ? base : choose(a, b, [](auto& x, auto& y) {
    return cast(x, promote(x.dtype(), y.dtype()));
  }));
  py::object product = factor;
  while (--count > 0) product = py::cast(apply(Op::Mul, product, factor));
  return product.cast<Expr>();
}

Expr ceiling_division(py::handle a, py::handle b) {
  // Only for its checks.
  if (ir::Typing* rules = typing()) rules->binary(Op::FloorDiv, to_number(a), to_number(b));
  return ceildiv(to_expr(a), to_expr(b));
}

size_t hash(const Expr& e) {
  if (typing() == nullptr) return e->hash >> 1;
  throw CompileError(
      format("{} is a run-time value, so it cannot be a key or a member of a set", e))
      .help("compare it with ==, index a local array with it, or loop with T.static");
}

std::pair<Expr, Expr> divmod(py::handle a, py::handle b) {
  return {apply(Op::FloorDiv, a, b), apply(Op::FloorMod, a, b)};
}

bool truth(const Expr& e) {
  if (e.op() == Op::Int) return e->int_value != 0;
  // Python's containers compare a key with itself.
  if (e.op() == Op::Eq && e[0].same_as(e[1]) && !e[0].dtype().is_float()) return true;
  throw CompileError(format("{} is known only at run time, so Python cannot test it", e))
      .help(
          "use T.min, T.max, T.if_then_else, & or |; `if`, `and`, `or`, min and max take run-time "
          "values only in a kernel or a @T.func");
}

py::object constant_or_refuse(const Expr& e, std::string_view need, std::string_view help) {
  if (e.op() == Op::Float) return py::float_(e->float_value);
  if (e.op() == Op::Int)
    return as_int(e) ? py::int_(e->int_value) : py::int_(uint64_t(e->int_value));
  throw CompileError(format("{} is known only at run time, but {}", e, need))
      .help(std::string(help));
}

py::object constant_value(const Expr& e) {
  return constant_or_refuse(
      e, "Python needs its value now",
      "to look it up in a table, put the table in a tensor or a local array; to loop over Python "
      "objects, use T.static; to keep an assigned constant static, use T.meta_var");
}

py::object constant_int(const Expr& e) {
  return constant_or_refuse(e, "int() needs its value now",
                            "cast it with T.int32(...), which truncates as int() does");
}

py::float_ constant_float(const Expr& e) {
  return constant_or_refuse(e, "float() and the math module need its value now",
                            "cast it with T.float32(...), or use T.exp, T.floor and their kin");
}

// A run-time index is a chain of selections, which unrolling reduces to the one lane.
Expr lane_at(const Expr& vector, const Expr& index) {
  if (auto known = as_int(index)) return lane(vector, *known);
  Expr chosen = lane(vector, 0);
  for (int k = 1; k < vector.dtype().lanes; ++k)
    chosen = select(eq(index, k), lane(vector, k), chosen);
  return chosen;
}

void bind_operators(py::class_<Expr>& type) {
  const std::pair<const char*, Op> reflected[] = {{"add", Op::Add},
                                                  {"sub", Op::Sub},
                                                  {"mul", Op::Mul},
                                                  {"truediv", Op::Div},
                                                  {"floordiv", Op::FloorDiv},
                                                  {"mod", Op::FloorMod},
                                                  {"and", Op::BitAnd},
                                                  {"or", Op::BitOr},
                                                  {"xor", Op::BitXor},
                                                  {"lshift", Op::Shl},
                                                  {"rshift", Op::Shr},
                                                  {"eq", Op::Eq},
                                                  {"ne", Op::Ne},
                                                  {"lt", Op::Lt},
                                                  {"le", Op::Le},
                                                  {"gt", Op::Gt},
                                                  {"ge", Op::Ge}};
  for (auto [name, kind] : reflected) {
    Op op = kind;
    type.def(format("__{}__", name).c_str(),
             [op](py::handle a, py::handle b) { return apply_operator(op, a, b); });
    if (is_comparison(op)) continue;
    type.def(format("__r{}__", name).c_str(),
             [op](py::handle b, py::handle a) { return apply_operator(op, a, b); });
  }
  type.def("__neg__",
           [](const Expr& e) { return apply_unary(e, [](const Expr& x) { return -x; }); })
      .def("__pos__", ir::read_now)
      .def("__abs__", [](const py::object& e) { return call_intrinsic("abs", py::make_tuple(e)); })
      .def("__pow__", power)
      .def("__rpow__", [](py::handle b, py::handle a) { return power(a, b); })
      .def("__divmod__", [](py::handle a, py::handle b) { return divmod(a, b); })
      .def("__rdivmod__", [](py::handle b, py::handle a) { return divmod(a, b); })
      .def("__invert__", [](const Expr& e) { return apply_unary(e, bitwise_not); })
      .def("__bool__", truth)
      .def("__hash__", hash)
      .def("__index__", constant_value)
      .def("__int__", constant_int)
      .def("__float__", constant_float)
      .def("__getitem__", [](const Expr& e, py::handle index) {
        if (!e.dtype().is_vector())
          throw CompileError(format("{} is one {}, and has no elements", e, e->type));
        return lane_at(e, to_expr(index));
      });
  type.attr("__iter__") = py::none();
}

void bind_constructors(py::module_& module) {
  const std::pair<const char*, Op> named[] = {{"truncdiv", Op::Div},
                                              {"truncmod", Op::Mod},
                                              {"floordiv", Op::FloorDiv},
                                              {"floormod", Op::FloorMod},
                                              {"min", Op::Min},
                                              {"max", Op::Max},
                                              {"bitwise_and", Op::BitAnd},
                                              {"bitwise_or", Op::BitOr},
                                              {"bitwise_xor", Op::BitXor},
                                              {"shift_left", Op::Shl},
                                              {"shift_right", Op::Shr},
                                              {"And", Op::And},
                                              {"Or", Op::Or}};
  for (auto [name, kind] : named) {
    module.def(
        name, [op = kind](py::handle a, py::handle b) { return apply(op, a, b); }, "a"_a, "b"_a);
  }
  for (auto [name, build] : {std::pair{"Select", &ws::select}, {"if_then_else", &if_then_else}}) {
    module.def(
        name,
        [make = build](py::handle condition, py::handle a, py::handle b) {
          Expr test = to_expr(condition);
          return choose(a, b, [&](const Expr& x, const Expr& y) { return make(test, x, y); });
        },
        "condition"_a, "true_value"_a, "false_value"_a);
  }
  module.def("ceildiv", ceiling_division);
  module.def("Not", [](py::handle a) { return logical_not(to_expr(a)); });
  module.def("as_condition", [](py::handle a) { return as_condition(to_expr(a)); });
  module.def("is_literal", [](py::handle value) { return bool(as_literal(value)); });
  module.def("is_dtype", [](py::handle value) { return dtype_name(value).has_value(); });
  module.def("convert", to_held_expr);
  module.def("stand_in", [](const Expr& element, py::handle value) {
    return typing() != nullptr ? typing()->stand_in(element, to_number(value)) : element;
  });
  module.def("cast", convert, "value"_a, "dtype"_a);
  module.def(
      "reinterpret",
      [](py::handle type, py::handle value) { return reinterpret(to_expr(value), to_type(type)); },
      "dtype"_a, "value"_a);
  module.def("vector", [](const py::args& lanes) { return make_vector(to_exprs(lanes)); });
  module.def("load", [](DType dtype, const Expr& pointer, py::handle offset) {
    return load(dtype, pointer, to_index(offset));
  });
  module.def("address_of", address_of);
  module.def("next_serial", next_serial);
  module.def("var", [](std::string name, py::handle type) {
    return make_var(std::move(name), to_type(type));
  });
}

}  // namespace

// `isinstance` and `cast` would each look the class up, which takes longer than most operations.
const Expr* as_expr(py::handle value) {
  static const py::detail::type_info* const kExprClass = py::detail::get_type_info(typeid(Expr));
  py::detail::type_caster_generic caster(kExprClass);
  return caster.load(value, false) ? static_cast<const Expr*>(caster.value) : nullptr;
}

py::object wrapped_value(py::handle value) {
  if (!py::hasattr(value, "__tvm_ffi_object__")) return {};
  py::object inner = value.attr("__tvm_ffi_object__")();
  return as_expr(inner) != nullptr ? inner : py::object();
}

Expr as_literal(py::handle value) {
  if (PyBool_Check(value.ptr())) return make_bool(value.ptr() == Py_True);
  if (PyLong_Check(value.ptr())) return integer_literal(value);
  if (PyFloat_Check(value.ptr())) return make_float(PyFloat_AsDouble(value.ptr()), dtypes::f64);
  if (as_expr(value) != nullptr) return {};
  bool numpy_scalar = py::isinstance(value, py::module_::import("numpy").attr("generic"));
  return numpy_scalar ? as_literal(value.attr("item")()) : Expr();
}

Expr to_held_expr(py::handle value) {
  Number number = to_number(value);
  return number.is_literal ? literal_alone(number.value) : number.value;
}

Expr to_expr(py::handle value) {
  Expr e = to_held_expr(value);
  if (ir::Typing* rules = typing()) rules->check_use(e, false);
  return e;
}

Expr to_index(py::handle value) {
  Expr e = to_held_expr(value);
  if (ir::Typing* rules = typing()) rules->check_use(e, true);
  return e;
}

Number to_number(py::handle value) {
  if (const Expr* expr = as_expr(value)) return {ir::read_now(*expr)};
  if (Expr literal = as_literal(value)) return {literal, true, numpy_dtype(value, literal)};
  if (py::object inner = wrapped_value(value)) return to_number(inner);
  throw CompileError(format("expected a number or a run-time value, not {}", describe(value)));
}

// A chain that uses each result twice, as a hash does, doubles in size at each step.
Expr bounded(const Expr& e) {
  constexpr uint32_t kLarge = 1000;
  ir::FunctionBuilder* builder = ir::FunctionBuilder::running();
  if (e->size < kLarge || builder == nullptr || e.dtype().is_void()) return e;
  std::unordered_set<const ExprNode*> seen;
  if (ir::is_per_element(e) || distinct_terms(e, seen) * 2 > e->size) return e;
  Expr var = builder->let("value", e);
  builder->typing()->infer(var, {e});
  return var;
}

// A literal is given its parameter's dtype directly, so that it keeps all its digits.
Expr call_intrinsic(const std::string& name, const py::sequence& values) {
  ir::Arguments args = arguments_from(values, to_held_expr);
  std::vector<Number> numbers;
  for (size_t i = 0; i < args.size(); ++i) {
    Expr literal = args[i].op() == Op::String ? Expr() : as_literal(values[i]);
    numbers.push_back({literal ? literal : args[i], bool(literal)});
  }
  Expr call = ir::intrinsic(name, args);
  size_t declared = ir::parameters(*ir::find_intrinsic(name)).size();
  bool retyped = false;
  for (size_t i = 0; i < std::min(args.size(), declared); ++i) {
    if (!numbers[i].is_literal || call[i].dtype() == args[i].dtype()) continue;
    args[i] = to_expr(values[i], call[i].dtype());
    retyped = true;
  }
  if (retyped) call = ir::intrinsic(name, args);
  return typing() != nullptr ? bounded(typing()->call(call, numbers)) : call;
}

std::vector<Expr> to_arguments(const py::sequence& values) {
  return arguments_from(values, to_expr);
}

Expr to_expr(py::handle value, DType dtype) {
  Expr literal = as_literal(value);
  return literal ? literal_as(literal, dtype) : to_expr(value);
}

Expr to_optional_expr(py::handle value) { return value.is_none() ? Expr() : to_index(value); }

std::vector<Expr> to_exprs(py::handle values) {
  if (!py::isinstance<py::sequence>(values) || as_expr(values) != nullptr)
    return {to_index(values)};
  std::vector<Expr> exprs;
  for (py::handle value : values) exprs.push_back(to_index(value));
  return exprs;
}

py::object to_static(const Expr& e) {
  if (!e) return py::none();
  return e.op() == Op::Int ? constant_value(e) : py::cast(e);
}

py::tuple to_static(const std::vector<Expr>& values) {
  py::list list;
  for (const Expr& e : values) list.append(to_static(e));
  return list;
}

DType to_dtype(py::handle value) {
  if (py::isinstance<py::str>(value)) return parse_dtype(value.cast<std::string_view>());
  std::optional<std::string> name = dtype_name(value);
  if (!name)
    throw CompileError(format("expected a dtype such as \"float32\", not {}", describe(value)));
  return parse_dtype(*name);
}

Type to_type(py::handle value) {
  if (py::isinstance<py::str>(value)) return to_dtype(value);
  py::object type = py::isinstance<Expr>(value) ? py::none() : py::getattr(value, "type", value);
  return py::isinstance<Type>(type) ? type.cast<Type>() : Type(to_dtype(value));
}

void bind_expr(py::module_& module) {
  py::class_<Type>(module, "Type")
      .def(py::init<DType>(), "dtype"_a)
      .def(py::init([](DType pointee, std::string_view scope) {
             return Type(pointee, parse_space(scope));
           }),
           "pointee"_a, "scope"_a)
      .def_readonly("dtype", &Type::dtype)
      .def_readonly("pointee", &Type::pointee)
      .def_property_readonly("scope", [](const Type& type) { return to_text(type.space); })
      .def_property_readonly("bits", [](const Type& type) { return type.dtype.bits; })
      .def("bytes", [](const Type& type, int64_t count) { return type.dtype.bytes(count); })
      .def_property_readonly("lanes", [](const Type& type) { return type.dtype.lanes; })
      .def_property_readonly("is_float", [](const Type& type) { return type.dtype.is_float(); })
      .def_property_readonly(
          "largest_finite",
          [](const Type& type) { return largest_finite(float_format(type.dtype)); })
      .def(
          "__eq__", [](const Type& a, const Type& b) { return a == b; }, py::is_operator())
      .def("__repr__", [](const Type& type) { return to_text(type); });

  py::class_<Expr> expr(module, "Expr", "A value that the kernel computes at run time.");
  expr.def(py::init<const Expr&>())
      .def_property_readonly("dtype", &Expr::dtype)
      .def_property_readonly("type", [](const Expr& e) { return e->type; })
      .def_property_readonly("value", constant_value)
      .def_property_readonly("is_constant", is_constant)
      .def_property_readonly("is_var", [](const Expr& e) { return e.op() == Op::Var; })
      .def_property_readonly("has_side_effect",
                             [](const Expr& e) { return e->effect == Effect::writes; })
      .def_property_readonly(
          "must_be_emitted",
          [](const Expr& e) { return e->own_effect == Effect::writes || e.dtype().is_void(); })
      .def_property_readonly("args", [](const Expr& e) { return e->args; })
      .def_property_readonly("serial", [](const Expr& e) { return e->serial; })
      .def_property(
          "name", [](const Expr& e) { return e->name; },
          [](const Expr& e, std::string name) {
            if (e.op() != Op::Var) throw CompileError(format("{} is not a variable", e));
            e->name = std::move(name);
          })
      .def_property_readonly("is_place",
                             [](const Expr& e) { return e.op() == Op::Load && e->stamp.time == 0; })
      .def("make_place", [](const Expr& e) { e->stamp = {}; })
      .def("same_as", &Expr::same_as)
      .def("contains",
           [](const Expr& e, const Expr& part) {
             return contains(e, [&](const Expr& x) { return x.same_as(part); });
           })
      .def("astype", convert)
      .def("__repr__", [](const Expr& e) { return to_text(e); });
  bind_operators(expr);
  bind_constructors(module);
}

}  // namespace ws::bindings
