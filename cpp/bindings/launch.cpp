// The part of `_core.runtime` that launches compiled functions, on a GPU or in the emulator.
#include "bindings/emulator.h"
#include "bindings/runtime.h"
#include "bindings/stream_use.h"
#include "bindings/torch.h"
#include "bindings/workspace.h"
#include "compiler/compile.h"
#include "plan/bind.h"
#include "plan/interpreter.h"
#include "runtime/emulated_device.h"
#include "support/error.h"

namespace ws::bindings {
namespace {

using runtime::Gpu;
using runtime::GpuKernel;
using Memory = Arguments::Memory;

Arguments read_arguments(const plan::Plan& plan, std::span<PyObject* const> objects,
                         Memory memory) {
  plan::check_count(plan, objects.size());
  try {
    Arguments arguments(objects, memory);
    arguments.check_contents();
    return arguments;
  } catch (const BadArgument& bad) {
    plan::refuse_argument(plan, bad.index, bad.what());
  }
}

bool writes_torch(const plan::Plan& plan, const ArraySource& array) {
  return array.protocol.framework == Framework::torch && plan.parameters[array.index].written;
}

void check_writes(const plan::Plan& plan, const Arguments& arguments) {
  for (const ArraySource& array : arguments.arrays()) {
    if (!writes_torch(plan, array) || !torch::is_tracked(array.object)) continue;
    plan::refuse_argument(
        plan, array.index,
        "requires grad, and autograd cannot follow what the kernel may write to it; launch under "
        "torch.no_grad() or in a torch.autograd.Function, or pass .detach()");
  }
}

// It is true while an operator's `backward` runs under `create_graph=True`.
py::handle recording_backward_variable() {
  static const py::handle variable = PyContextVar_New("recording_backward", Py_False);
  return variable;
}

void check_reads(const plan::Plan& plan, const Arguments& arguments) {
  PyObject* flag = nullptr;
  if (PyContextVar_Get(recording_backward_variable().ptr(), nullptr, &flag) != 0)
    throw py::error_already_set();
  if (py::reinterpret_steal<py::object>(flag).ptr() != Py_True) return;
  for (const ArraySource& array : arguments.arrays()) {
    if (array.protocol.framework != Framework::torch || !torch::is_tracked(array.object)) continue;
    plan::refuse_argument(
        plan, array.index,
        "requires grad in a backward pass with create_graph=True, but a plain launch has no "
        "derivative; make this kernel a custom_op with a backward function of its own");
  }
}

void note_writes(const plan::Plan& plan, const Arguments& arguments) {
  for (const ArraySource& array : arguments.arrays()) {
    if (writes_torch(plan, array)) torch::note_write(array.object);
  }
}

void emulate_call(const compiler::Module& module,
                  const std::vector<std::pair<const emulator::Kernel*, uint32_t>>& given,
                  const py::tuple& args, emulator::Launch options) {
  WS_CHECK(given.size() == module.plan.kernels.size());
  std::vector<runtime::EmulatedKernel> kernels;
  kernels.reserve(given.size());
  for (const auto& [code, registers] : given) kernels.push_back({code, registers});
  Arguments arguments = read_arguments(module.plan, items_of(args), Memory::host);
  check_writes(module.plan, arguments);
  check_reads(module.plan, arguments);
  connect_to_python(options);
  {
    const py::gil_scoped_release released;
    runtime::emulate(module.plan, kernels, arguments.values(), std::move(options));
  }
  note_writes(module.plan, arguments);
}

// A function's plan and code for each GPU that has needed them.
class Launcher {
 public:
  // `any` is the function for any target. Its plan only names the parameters, in errors.
  explicit Launcher(const compiler::Module& any)
      : signature_{.name = any.plan.name, .parameters = any.plan.parameters} {}

  void load(const Gpu& gpu, const compiler::Module& module, const std::string& cubin) {
    auto loaded = std::make_unique<Loaded>(Loaded{module.plan});
    for (const plan::Kernel& kernel : module.plan.kernels)
      loaded->kernels.emplace_back(gpu, cubin, kernel.entry);
    loaded_.resize(std::max<size_t>(loaded_.size(), gpu.ordinal + 1));
    // Another thread may have loaded it meanwhile, and be launching it.
    if (!loaded_[gpu.ordinal]) loaded_[gpu.ordinal] = std::move(loaded);
  }

  // Launches, or gives the number of the GPU on which `load` must come first.
  [[nodiscard]] std::optional<int> launch(std::span<PyObject* const> objects) const {
    Arguments arguments = read_arguments(signature_, objects, Memory::gpu);
    const size_t ordinal = arguments.gpu() ? *arguments.gpu() : Gpu::current().ordinal;
    if (ordinal >= loaded_.size() || !loaded_[ordinal]) return ordinal;
    const auto& [plan, kernels] = *loaded_[ordinal];
    check_writes(plan, arguments);
    check_reads(plan, arguments);
    const runtime::ContextScope scope(kernels[0].gpu());
    StreamUse use(arguments);
    CallWorkspace workspace(arguments, kernels[0].gpu());
    runtime::GpuDevice device(plan, kernels, arguments.stream(), workspace);
    plan::run(plan, arguments.values(), device);
    use.finish();
    note_writes(plan, arguments);
    return std::nullopt;
  }

 private:
  struct Loaded {
    plan::Plan plan;
    std::vector<GpuKernel> kernels;
  };

  plan::Plan signature_;
  std::vector<std::shared_ptr<const Loaded>> loaded_;
};

// The type's own call slot: pybind11's dispatch and a Python frame would double the launcher's
// cost. The subclass in Python provides `_load` and `_call_emulated`.
PyObject* call(PyObject* self, PyObject* args, PyObject* keywords) {
  try {
    const auto& launcher = held_by<Launcher>(self);
    if (keywords != nullptr && PyDict_Size(keywords) != 0) {
      throw ArgumentError("a kernel takes its arguments by position, not by keyword");
    }
    if (const py::object block = emulation(); !block.is_none())
      return py::handle(self).attr("_call_emulated")(block, py::handle(args)).release().ptr();
    while (const std::optional<int> ordinal = launcher.launch(items_of(args))) {
      py::handle(self).attr("_load")(*ordinal);
    }
    Py_RETURN_NONE;
  } catch (...) {
    py::detail::try_translate_exceptions();
    return nullptr;
  }
}

}  // namespace

py::handle emulation_variable() {
  static const py::handle variable = PyContextVar_New("emulation", Py_None);
  return variable;
}

py::object emulation() {
  PyObject* block = nullptr;
  if (PyContextVar_Get(emulation_variable().ptr(), nullptr, &block) != 0)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(block);
}

void bind_launch(py::module_& module) {
  module.def("emulate", emulate_call);
  py::class_<Launcher>(module, "Launcher", py::custom_type_setup([](PyHeapTypeObject* type) {
                         type->ht_type.tp_call = call;
                       }))
      .def(py::init<const compiler::Module&>())
      .def("_add_kernels", &Launcher::load);
  module.def("runs_on", [](std::string_view arch, const Gpu& gpu) {
    return parse_target(arch).runs_on(gpu.target().sm);
  });
  module.def("runs_on", [](std::string_view arch, std::string_view gpu) {
    return parse_target(arch).runs_on(parse_target(gpu).sm);
  });
  module.attr("emulation") = emulation_variable();
  module.attr("recording_backward") = recording_backward_variable();
}

}  // namespace ws::bindings
