#include "bindings/arguments.h"

#include <pybind11/numpy.h>

#include "bindings/torch.h"
#include "runtime/dlpack.h"
#include "runtime/stream.h"
#include "support/error.h"

namespace ws::bindings {

namespace {

// The last call's lists, emptied, so that the next allocates nothing. The GIL guards them.
struct {
  std::vector<plan::Argument> values;
  std::vector<ArraySource> arrays;
} spare;

const DLPackExchangeAPI* exchange_api(py::handle type) {
  const py::object capsule = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* header = static_cast<DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION)
    header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

bool is_instance(py::handle object, const char* module, const char* type) {
  const py::dict modules = py::module_::import("sys").attr("modules");
  if (!modules.contains(module)) return false;
  const py::object found = py::getattr(modules[module], type, py::none());
  return PyType_Check(found.ptr()) && py::isinstance(object, found);
}

Framework framework_of(py::handle object) {
  if (py::isinstance<runtime::DeviceArray>(object)) return Framework::own;
  if (is_instance(object, "torch", "Tensor")) return Framework::torch;
  if (is_instance(object, "cupy", "ndarray")) return Framework::cupy;
  return is_instance(object, "jax", "Array") ? Framework::jax : Framework::other;
}

// A DLPack capsule of `object`, and whether it may hold a copy.
std::pair<py::object, bool> export_capsule(py::handle object, const py::dict& options) {
  const py::object dlpack = object.attr("__dlpack__");
  const py::tuple version = py::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
  bool must_copy = false;
  try {
    return {dlpack(**options, "max_version"_a = version, "copy"_a = false), false};
  } catch (const py::error_already_set& error) {
    must_copy = error.matches(PyExc_BufferError) || error.matches(PyExc_ValueError);
    if (!must_copy && !error.matches(PyExc_TypeError)) throw;
  }
  try {
    return {dlpack(**options, "max_version"_a = version), must_copy};
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return {dlpack(**options), must_copy};  // a producer from before DLPack 1.0
}

// Nothing if it fits neither int64 nor uint64.
std::optional<plan::Integer> integer_value(PyObject* object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow == 0) return value;
  const uint64_t large = PyLong_AsUnsignedLongLong(object);
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

[[gnu::always_inline]] inline Protocol Arguments::protocol_of(PyObject* object) {
  // A program passes few types, so a list is quicker than a hash table.
  static auto* const known = new std::vector<std::pair<PyTypeObject*, Protocol>>;
  for (const auto& [type, protocol] : *known) {
    if (type == Py_TYPE(object)) return protocol;
  }
  const Protocol protocol = discover_protocol(object);
  known->emplace_back(Py_TYPE(object), protocol);
  return protocol;
}

[[gnu::cold, gnu::noinline]] Protocol Arguments::discover_protocol(PyObject* object) {
  const py::handle type =
      py::type::handle_of(object).inc_ref();  // so that no other takes its address
  const DLPackExchangeAPI* api = exchange_api(type);
  const auto kind = [&] {
    if (api != nullptr) return Protocol::exchanged;
    if (py::isinstance<runtime::DeviceArray>(object)) return Protocol::own;
    if (py::isinstance<TensorMapRecipe>(object)) return Protocol::tensor_map;
    if (py::isinstance<py::array>(object)) return Protocol::numpy;
    if (py::hasattr(type, "__dlpack__") && !is_instance(object, "numpy", "generic"))
      return Protocol::exported;
    if (py::hasattr(type, "__index__") || is_instance(object, "numpy", "bool_"))
      return Protocol::integer;
    if (py::hasattr(type, "__float__")) return Protocol::real;
    if (object == Py_None || is_instance(object, "ctypes", "c_void_p")) return Protocol::pointer;
    return Protocol::unknown;
  }();
  return {kind, framework_of(object), api};
}

Arguments::Arguments(std::span<PyObject* const> objects, Memory memory)
    : objects_(objects), memory_(memory) {
  values_.swap(spare.values);
  arrays_.swap(spare.arrays);
  values_.reserve(objects.size());
  arrays_.reserve(objects.size());
  for (PyObject* object : objects) values_.push_back(read(object));
}

Arguments::~Arguments() {
  values_.clear();
  arrays_.clear();
  values_.swap(spare.values);
  arrays_.swap(spare.arrays);
}

void Arguments::check_contents() const {
  for (const ArraySource& array : arrays_) {
    const plan::Tensor& tensor = *plan::tensor_in(values_[array.index]);
    if (array.protocol.framework == Framework::torch) {
      if (const char* why = torch::misdescription(array.object, tensor, memory_ == Memory::host))
        throw BadArgument{array.index, why};
    }
    if (tensor.address == 0 && !tensor.empty())
      throw BadArgument{array.index, "has no memory for its elements"};
  }
}

CUstream Arguments::stream() {
  if (stream_) return *stream_;
  for (PyObject* object : objects_) {
    Protocol protocol = protocol_of(object);
    if (protocol.kind == Protocol::tensor_map) {
      protocol = protocol_of(py::cast<const TensorMapRecipe&>(object).array.ptr());
    }
    stream_ = current_stream(protocol);
    if (!stream_) continue;
    stream_framework_ = protocol.framework;
    return *stream_;
  }
  return *(stream_ = runtime::fallback_stream());
}

std::optional<CUstream> Arguments::current_stream(const Protocol& protocol) const {
  if (!gpu_) return std::nullopt;
  if (protocol.kind == Protocol::exchanged) {
    void* stream = nullptr;
    if (protocol.api->current_work_stream(kDLCUDA, *gpu_, &stream) != 0)
      throw py::error_already_set();
    return static_cast<CUstream>(stream);
  }
  if (protocol.framework == Framework::torch) return torch::current_stream(*gpu_);
  if (protocol.framework != Framework::cupy) return std::nullopt;
  const py::object stream =
      py::module_::import("cupy").attr("cuda").attr("get_current_stream")(*gpu_);
  return reinterpret_cast<CUstream>(stream.attr("ptr").cast<uintptr_t>());
}

[[gnu::always_inline]] inline plan::Argument Arguments::read(PyObject* object) {
  const Protocol protocol = protocol_of(object);
  if (protocol.kind <= Protocol::numpy) return read_tensor(object, protocol);
  return read_other(object, protocol);
}

[[gnu::noinline]] plan::Argument Arguments::read_other(PyObject* object, const Protocol& protocol) {
  switch (protocol.kind) {
    case Protocol::integer: {
      const py::int_ whole = py::reinterpret_borrow<py::object>(object);
      if (const std::optional<plan::Integer> value = integer_value(whole.ptr())) return *value;
      refuse("is an integer of more than 64 bits");
    }
    case Protocol::real:
      return double{py::float_(py::reinterpret_borrow<py::object>(object))};
    case Protocol::pointer: {
      if (object == Py_None) return plan::Pointer{0};
      const py::object address = py::getattr(object, "value", py::none());
      return plan::Pointer{address.is_none() ? 0 : address.cast<uint64_t>()};
    }
    case Protocol::tensor_map: {
      const auto& recipe = py::cast<const TensorMapRecipe&>(object);
      PyObject* array = recipe.array.ptr();
      return plan::MappedTensor{read_tensor(array, protocol_of(array)), recipe.type, recipe.rank,
                                recipe.numbers};
    }
    default:
      return read_tensor(object, protocol);
  }
}

[[gnu::always_inline]] inline plan::Tensor Arguments::read_tensor(PyObject* object,
                                                                  const Protocol& protocol) {
  arrays_.push_back({values_.size(), object, protocol});
  try {
    plan::Tensor tensor = read_view(object, protocol);
    // JAX's arrays are immutable, though their exports do not say so.
    tensor.read_only |= protocol.framework == Framework::jax;
    return tensor;
  } catch (const py::error_already_set& error) {
    refuse_export(error);
  }
}

void Arguments::refuse_export(const py::error_already_set& error) const {
  if (!error.matches(PyExc_Exception)) throw;
  const std::string why = py::str(error.value());  // torch's has a C++ stack after its first line
  refuse(format("cannot be exported through DLPack: {}", why.substr(0, why.find('\n'))));
}

[[gnu::always_inline]] inline plan::Tensor Arguments::read_view(PyObject* object,
                                                                const Protocol& protocol) {
  switch (protocol.kind) {
    case Protocol::exchanged:
      return read_exchanged(object, *protocol.api);
    case Protocol::own: {
      const auto& array = held_by<runtime::DeviceArray>(object);
      return adopt(array.view(), array.flags());
    }
    case Protocol::exported:
      return read_exported(object);
    case Protocol::numpy:
      return read_numpy(object);
    default:
      refuse(format("is a {}, which is neither a number nor a tensor with __dlpack__",
                    Py_TYPE(object)->tp_name));
  }
}

[[gnu::always_inline]] inline plan::Tensor Arguments::read_exchanged(PyObject* object,
                                                                     const DLPackExchangeAPI& api) {
  DLTensor tensor{.device = {kDLCPU, 0}};
  if (api.dltensor_from_py_object_no_sync(object, &tensor) != 0) throw py::error_already_set();
  return adopt(tensor, 0);
}

[[gnu::noinline]] plan::Tensor Arguments::read_exported(py::handle object) {
  const auto [type, ordinal] = object.attr("__dlpack_device__")().cast<std::pair<int, int>>();
  note_device(type, ordinal);
  // Told the stream, the producer orders its own work before ours. DLPack calls the default one 1.
  py::dict options;
  if (memory_ == Memory::gpu) options["stream"] = std::max<uintptr_t>(uintptr_t(stream()), 1);
  const auto [capsule, is_copy] = export_capsule(object, options);
  // The capsule stays unclaimed, so it releases the tensor itself once nothing holds it.
  arrays_.back().capsule = capsule;
  const uint64_t flags = is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* managed = static_cast<DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      refuse(format("comes as DLPack {}", managed->version.major));
    return adopt(managed->dl_tensor, managed->flags | flags);
  }
  const auto* managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw py::error_already_set();
  return adopt(managed->dl_tensor, flags);
}

// Not through DLPack, where NumPy refuses the dtypes of ml_dtypes.
[[gnu::noinline]] plan::Tensor Arguments::read_numpy(py::handle object) {
  note_device(kDLCPU, 0);
  const auto array = py::reinterpret_borrow<py::array>(object);
  const auto name = array.dtype().attr("name").cast<std::string>();
  DType dtype;
  try {
    dtype = parse_dtype(name);
  } catch (const CompileError&) {
    refuse(format("holds {}, which kernels do not have", name));
  }
  if (dtype == dtypes::e2m1) refuse("gives each 4-bit float a byte; pack them in pairs, as uint8");
  if (!array.dtype().attr("isnative").cast<bool>()) refuse("is not in the machine's byte order");
  std::vector<int64_t>& strides =
      strides_.emplace_back(array.strides(), array.strides() + array.ndim());
  for (int64_t& stride : strides) {
    if (stride % array.itemsize() != 0)
      refuse(format("has a stride of {} bytes, which is not whole elements", stride));
    stride /= array.itemsize();
  }
  return {
      uint64_t(array.data()), dtype, {array.shape(), strides.size()}, strides, !array.writeable()};
}

[[gnu::always_inline]] inline plan::Tensor Arguments::adopt(const DLTensor& tensor,
                                                            uint64_t flags) {
  note_device(tensor.device.device_type, tensor.device.device_id);
  const std::optional<DType> dtype = runtime::from_dlpack(tensor.dtype);
  if (!dtype) {
    refuse(format("holds DLPack type {} of {} bits, which kernels do not have",
                  int{tensor.dtype.code}, int{tensor.dtype.bits}));
  }
  const bool is_padded = (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0;
  if (dtype->bits < 8 && is_padded != (dtype->storage_bits() == 8)) {
    refuse(format("must give each {} {} bits of memory", dtype->element(), dtype->storage_bits()));
  }
  const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  const int64_t* strides = tensor.strides;
  if (strides == nullptr) strides = strides_.emplace_back(plan::row_major_strides(shape)).data();
  // What is written to a copy is lost.
  constexpr uint64_t kUnwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  return {uint64_t(tensor.data) + tensor.byte_offset,
          *dtype,
          shape,
          {strides, shape.size()},
          (flags & kUnwritable) != 0};
}

[[gnu::always_inline]] inline void Arguments::note_device(int type, int ordinal) {
  if (type == kDLCUDA && memory_ == Memory::gpu && gpu_.value_or(ordinal) == ordinal) {
    gpu_ = ordinal;
  } else {
    note_other_device(type, ordinal);
  }
}

[[gnu::noinline]] void Arguments::note_other_device(int type, int ordinal) {
  const bool on_host = type == kDLCPU || type == kDLCUDAHost;
  if (memory_ == Memory::host) {
    if (!on_host) refuse("is on a GPU, but the emulator takes host arrays; copy it to NumPy first");
    return;
  }
  if (on_host) {
    refuse(
        "is in host memory; run the kernel on the CPU with .emulate(...), or copy the array to the "
        "GPU with ws.tensor");
  }
  if (type != kDLCUDA && type != kDLCUDAManaged)
    refuse(format("is on DLPack device type {}, not on a CUDA GPU", type));
  if (gpu_.value_or(ordinal) != ordinal) {
    refuse(format("is on GPU {}, but an earlier argument is on GPU {}", ordinal, *gpu_));
  }
  gpu_ = ordinal;
}

void Arguments::refuse(const std::string& complaint) const {
  throw BadArgument{values_.size(), complaint};
}

}  // namespace ws::bindings
