// The part of `_core.runtime` with which `ws.kernels` looks at arrays, and recalls their kernel.
#include <algorithm>
#include <bit>
#include <functional>

#include "bindings/arguments.h"
#include "bindings/runtime.h"
#include "bindings/torch.h"
#include "support/error.h"

namespace ws::bindings {
namespace {

using Memory = Arguments::Memory;

// No kernel of the library tells apart two addresses that agree modulo this.
constexpr uint64_t kWidestAlignment = 128;

py::tuple tuple_of(std::span<const int64_t> values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) tuple[i] = values[i];
  return tuple;
}

[[noreturn]] void refuse(const py::handle& name, std::string_view complaint) {
  throw ArgumentError(format("argument '{}' {}", name.cast<std::string>(), complaint));
}

// Reads arguments, and gives them to `check`. Either may throw BadArgument.
template <class Check>
Arguments read(std::span<PyObject* const> objects, std::span<PyObject* const> names, bool on_host,
               const Check& check) {
  try {
    Arguments arguments(objects, on_host ? Memory::host : Memory::gpu);
    check(arguments);
    return arguments;
  } catch (const BadArgument& bad) {
    refuse(names[bad.index], bad.what());
  }
}

bool needs_gradient(const ArraySource& array) {
  return array.protocol.framework == Framework::torch &&
         (torch::is_tracked(array.object) || torch::has_tangent(array.object));
}

// Autograd would take the results of a plain launch for constants.
void refuse_gradients(const Arguments& arguments) {
  for (const ArraySource& array : arguments.arrays()) {
    if (!needs_gradient(array)) continue;
    throw BadArgument{array.index,
                      "requires grad, but this call computes no gradient; make it under "
                      "torch.no_grad() or in a torch.autograd.Function, or pass .detach()"};
  }
}

py::tuple describe_array(const py::object& array, const py::str& name, bool on_host) {
  PyObject* const object = array.ptr();
  PyObject* const name_object = name.ptr();
  Arguments arguments =
      read({&object, 1}, {&name_object, 1}, on_host, std::mem_fn(&Arguments::check_contents));
  const auto* tensor = std::get_if<plan::Tensor>(arguments.values().data());
  if (tensor == nullptr) refuse(name, "must be a tensor, not " + describe(arguments.values()[0]));
  const auto [low, high] = tensor->bounds();
  return py::make_tuple(to_text(tensor->dtype), tensor->dtype.bytes(), tuple_of(tensor->shape),
                        tuple_of(tensor->strides), tensor->address, low, high, arguments.gpu());
}

void append_tensor(std::vector<int64_t>& words, const plan::Tensor& tensor,
                   std::span<const plan::Argument> earlier) {
  words.insert(words.end(),
               {tensor.dtype.kind, tensor.dtype.bits, tensor.dtype.lanes,
                int64_t(tensor.address % kWidestAlignment), int64_t(tensor.shape.size())});
  words.insert(words.end(), tensor.shape.begin(), tensor.shape.end());
  words.insert(words.end(), tensor.strides.begin(), tensor.strides.end());
  const auto [low, high] = tensor.bounds();
  for (const plan::Argument& argument : earlier) {
    if (const auto* other = std::get_if<plan::Tensor>(&argument)) {
      const auto [other_low, other_high] = other->bounds();
      words.push_back(low < other_high && other_low < high);
      words.push_back(tensor.address == other->address);
    }
  }
}

// Bytes that hold the GPU, each number, and of each array its framework, type, shape, strides and
// alignment, and whether it overlaps or starts with each of the others.
py::bytes call_kind(Arguments& arguments) {
  const std::span<const plan::Argument> values = arguments.values();
  std::vector<int64_t> words;
  words.reserve(24 * values.size());
  words.push_back(arguments.gpu().value_or(-1));
  for (const ArraySource& array : arguments.arrays())
    words.push_back(int64_t(array.protocol.framework));
  for (size_t i = 0; i < values.size(); ++i) {
    words.push_back(int64_t(values[i].index()));
    if (const auto* tensor = std::get_if<plan::Tensor>(&values[i])) {
      append_tensor(words, *tensor, values.first(i));
    } else if (const auto* whole = std::get_if<plan::Integer>(&values[i])) {
      words.insert(words.end(), {int64_t(*whole), *whole < 0});
    } else if (const auto* real = std::get_if<double>(&values[i])) {
      words.push_back(std::bit_cast<int64_t>(*real));
    } else if (const auto* pointer = std::get_if<plan::Pointer>(&values[i])) {
      words.push_back(int64_t(pointer->address));
    }
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]};
}

// The kind of a call, and its GPU.
py::tuple fingerprint(const py::tuple& objects, const py::tuple& names, bool on_host) {
  Arguments arguments = read(items_of(objects), items_of(names), on_host, refuse_gradients);
  return py::make_tuple(call_kind(arguments), arguments.gpu());
}

// What `calls` remembers for these arrays on a GPU; null if they are anything else.
py::object remembered(const py::dict& calls, std::span<PyObject* const> objects) {
  if (!emulation().is_none() || std::ranges::any_of(objects, torch::is_subclass)) return {};
  try {
    Arguments arguments(objects, Memory::gpu);
    if (std::ranges::any_of(arguments.arrays(), needs_gradient)) return {};
    return py::reinterpret_borrow<py::object>(
        PyDict_GetItem(calls.ptr(), call_kind(arguments).ptr()));
  } catch (const BadArgument&) {
    return {};
  }
}

// `Runner.call`, for a kind of call that it has made before, and otherwise None. In Python this
// would take longer than the launch. `calls` holds a function and the allocators of its outputs.
py::object repeat_call(const py::dict& calls, const py::tuple& operands, const py::object& out,
                       const py::tuple& captured) {
  std::vector<PyObject*> objects;
  objects.reserve(operands.size() + captured.size() + 4);
  auto append = [&](const py::tuple& items) {
    for (PyObject* item : items_of(items)) objects.push_back(item);
  };
  append(operands);
  objects.push_back(out.ptr());
  append(captured);
  const py::object call = remembered(calls, objects);
  if (!call) return py::none();

  const py::handle function = PyTuple_GET_ITEM(call.ptr(), 0);
  const auto allocators = py::reinterpret_borrow<py::tuple>(PyTuple_GET_ITEM(call.ptr(), 1));
  py::tuple outputs(allocators.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = i == 0 && !out.is_none() ? out : allocators[i]();
  objects.resize(operands.size());
  std::erase(objects, Py_None);
  append(outputs);
  append(captured);
  if (!function.is_none()) {
    const auto result = py::reinterpret_steal<py::object>(
        PyObject_Vectorcall(function.ptr(), objects.data(), objects.size(), nullptr));
    if (!result) throw py::error_already_set();
  }
  return outputs.size() == 1 ? py::object(outputs[0]) : outputs;
}

}  // namespace

void bind_arrays(py::module_& module) {
  module.def("describe_array", &describe_array);
  module.def("fingerprint", &fingerprint);
  module.def("repeat_call", &repeat_call);
}

}  // namespace ws::bindings
