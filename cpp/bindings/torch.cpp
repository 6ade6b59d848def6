#include "bindings/torch.h"

#include <dlfcn.h>

namespace ws::bindings::torch {
namespace {

// Without storage, a tensor's address is only its offset. The driver maps most memory above this.
constexpr uint64_t kLargestOffset = uint64_t{1} << 40;

py::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

// Imports a module into `slot` once. A static's own guard would deadlock if the import let go of
// the GIL.
py::handle imported(py::handle& slot, const char* module) {
  if (!slot) slot = py::module_::import(module).release();
  return slot;
}

// Asking through Python costs a launch 1.2 us, a third of what the driver takes, so libtorch is
// called directly. An `at::Tensor` is one pointer, to its `TensorImpl`, and since torch 2.10 it
// follows the head of the Python object. Any other torch is asked through Python.
class LibTorch {
 public:
  // Null if this torch is not laid out so.
  static const LibTorch* of(py::handle tensor) {
    static std::optional<const LibTorch*> found;
    if (!found) found = open(tensor);
    return *found;
  }

  bool is_neg(py::handle tensor) const { return is_neg_(impl_of(tensor)); }
  bool requires_grad(py::handle tensor) const { return requires_grad_(impl_of(tensor)); }
  void increment_version(py::handle tensor) const {
    if (!is_inference_(impl_of(tensor))) bump_version_(impl_of(tensor));
  }

 private:
  using Tensor = void* const;

  static Tensor& impl_of(py::handle tensor) { return *reinterpret_cast<Tensor*>(tensor.ptr() + 1); }

  [[gnu::cold]] static const LibTorch* open(py::handle tensor) {
    if (tensor.attr("_cdata").cast<uintptr_t>() != reinterpret_cast<uintptr_t>(impl_of(tensor)))
      return nullptr;
    const auto path = py::module_::import("os")
                          .attr("fsencode")(py::module_::import("torch._C").attr("__file__"))
                          .cast<std::string>();
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    auto bind = [&]<class Function>(Function*& function, const char* symbol) {
      return (function = reinterpret_cast<Function*>(dlsym(library, symbol))) != nullptr;
    };
    static LibTorch calls;
    bool has_all =
        library != nullptr && bind(calls.is_neg_, "_ZN2at6native6is_negERKNS_6TensorE") &&
        bind(calls.is_inference_, "_ZN2at6native12is_inferenceERKNS_6TensorE") &&
        bind(calls.bump_version_, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE") &&
        bind(calls.requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv");
    return has_all ? &calls : nullptr;
  }

  bool (*is_neg_)(Tensor&) = nullptr;
  bool (*is_inference_)(Tensor&) = nullptr;
  void (*bump_version_)(Tensor&) = nullptr;
  bool (*requires_grad_)(const void* impl) = nullptr;
};

bool is_backed(py::handle tensor, const plan::Tensor& view) {
  const auto offset = view.dtype.bytes(tensor.attr("storage_offset")().cast<int64_t>());
  const uint64_t start = view.address - offset;
  const auto bytes = tensor.attr("untyped_storage")().attr("nbytes")().cast<uint64_t>();
  return start != 0 && view.bounds().second <= start + bytes;
}

}  // namespace

const char* misdescription(py::handle tensor, const plan::Tensor& view, bool on_host) {
  if (view.empty()) return nullptr;
  if ((on_host || view.address < kLargestOffset) && !is_backed(tensor, view)) {
    return "has no memory for its elements: its storage was freed, or it only wraps other tensors; "
           "pass a plain tensor, such as a DTensor's .to_local()";
  }
  const LibTorch* direct = LibTorch::of(tensor);
  if (direct != nullptr ? direct->is_neg(tensor) : tensor.attr("is_neg")().cast<bool>())
    return "has torch's negative bit, so its memory holds the opposite values; pass .resolve_neg()";
  return nullptr;
}

bool is_subclass(py::handle object) {
  static PyTypeObject* tensor = nullptr;
  static PyTypeObject* parameter = nullptr;
  if (parameter == nullptr) {
    const py::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module || !py::hasattr(module, "nn")) return false;
    auto keep = [](py::object type) {
      return reinterpret_cast<PyTypeObject*>(type.release().ptr());
    };
    tensor = keep(module.attr("Tensor"));
    parameter = keep(module.attr("nn").attr("Parameter"));
  }
  PyTypeObject* type = Py_TYPE(object.ptr());
  return type != tensor && type != parameter && PyType_IsSubtype(type, tensor) != 0;
}

bool is_tracked(py::handle tensor) {
  static const py::handle is_grad_enabled = interned("is_grad_enabled");
  static py::handle module;
  const LibTorch* direct = LibTorch::of(tensor);
  bool requires_grad =
      direct != nullptr ? direct->requires_grad(tensor) : tensor.attr("requires_grad").cast<bool>();
  return requires_grad && imported(module, "torch").attr(is_grad_enabled)().cast<bool>();
}

bool has_tangent(py::handle tensor) {
  static const py::handle level = interned("_current_level");
  static py::handle module;
  return imported(module, "torch.autograd.forward_ad").attr(level).cast<int>() >= 0 &&
         !module.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

void note_write(py::handle tensor) {
  if (const LibTorch* direct = LibTorch::of(tensor)) return direct->increment_version(tensor);
  static py::handle module;
  imported(module, "torch.autograd.graph").attr("increment_version")(tensor);
}

CUstream current_stream(int gpu) {
  const py::object stream = py::module_::import("torch.cuda").attr("current_stream")(gpu);
  return reinterpret_cast<CUstream>(stream.attr("cuda_stream").cast<uintptr_t>());
}

py::object empty_bytes(uint64_t bytes, int gpu) {
  static py::handle module;
  imported(module, "torch");
  return module.attr("empty")(bytes, "dtype"_a = module.attr("uint8"),
                              "device"_a = module.attr("device")("cuda", gpu));
}

}  // namespace ws::bindings::torch
