#include "bindings/emulator.h"

#include <chrono>

#include "arch/gpu_model.h"
#include "arch/target.h"
#include "bindings/arguments.h"
#include "emulator/launch_history.h"
#include "emulator/profile.h"
#include "emulator/tensor_map.h"

namespace ws::bindings {
namespace {

using namespace emulator;

py::object from_errors(const char* name) {
  return py::module_::import("warpsmith.errors").attr(name);
}

// Kernels print, and PTX quotes, any bytes at all.
py::object lenient_text(std::string_view bytes) {
  return py::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

py::object to_python(const Place& place) {
  return from_errors("Place")(lenient_text(place.file), place.line, place.ptx_line,
                              lenient_text(place.instruction));
}

py::object to_python(const EmulationError& error) {
  py::list notes;
  for (const Note& note : error.notes) {
    notes.append(py::make_tuple(to_python(note.place), lenient_text(note.text)));
  }
  const auto index = [&](Dim3 ThreadId::* part) -> py::object {
    if (!error.thread) return py::none();
    return py::tuple(py::cast(*error.thread.*part));
  };
  py::list others;
  for (const EmulationError& other : error.others) others.append(to_python(other));
  return from_errors("EmulationError")(name_of(error.kind), lenient_text(error.what()),
                                       to_python(error.place), index(&ThreadId::block),
                                       index(&ThreadId::thread), lenient_text(error.buffer), notes,
                                       error.help, others, error.finished);
}

py::dict to_python(const Profile& profile) {
  py::list instructions;
  for (const auto& [place, counts] : profile.instructions) {
    py::dict named;
    for (const auto& [name, count] : kCounters) named[py::cast(name)] = counts.*count;
    instructions.append(py::make_tuple(to_python(place), named));
  }
  return py::dict(
      "kernel"_a = lenient_text(profile.kernel), "device"_a = profile.device,
      "grid"_a = py::tuple(py::cast(profile.grid)), "block"_a = py::tuple(py::cast(profile.block)),
      "shared_bytes"_a = profile.shared_bytes, "registers"_a = profile.registers,
      "ctas_per_sm"_a = profile.ctas_per_sm, "occupancy"_a = profile.occupancy,
      "occupancy_limit"_a = profile.occupancy_limit, "bytes_read"_a = profile.bytes_read,
      "bytes_written"_a = profile.bytes_written, "ptx"_a = instructions);
}

py::list to_python(const std::vector<ModuleVariable>& variables) {
  py::list all;
  for (const ModuleVariable& variable : variables) {
    all.append(py::make_tuple(lenient_text(variable.name), variable.address, variable.bytes,
                              variable.is_writable(),
                              py::bytes(reinterpret_cast<const char*>(variable.initial.data()),
                                        variable.initial.size())));
  }
  return all;
}

Numbering numbering_by(const py::object& number) {
  if (number.is_none()) return {};
  return [&number](Area area, size_t position) {
    return number(int(area), position).cast<uint64_t>();
  };
}

void translate_emulation_errors(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const EmulationError& error) {
    py::set_error(from_errors("EmulationError"), to_python(error));
  }
}

void launch_kernel(const Kernel& kernel, const std::vector<std::string>& arguments,
                   std::vector<emulator::Region> regions, Dim3 grid, Dim3 block, Dim3 cluster,
                   uint32_t shared_bytes, Launch launch) {
  launch.grid = grid;
  launch.block = block;
  launch.cluster = cluster;
  launch.shared_bytes = shared_bytes;
  launch.regions = std::move(regions);
  for (const std::string& argument : arguments) {
    const auto bytes = std::as_bytes(std::span(argument));
    launch.arguments.emplace_back(bytes.begin(), bytes.end());
  }
  connect_to_python(launch);
  const py::gil_scoped_release released;
  kernel.launch(launch);
}

}  // namespace

void connect_to_python(emulator::Launch& launch) {
  // Each thread stands for a stream.
  thread_local LaunchHistory history;
  launch.history = &history;
  launch.print = [](std::string_view text) {
    const py::gil_scoped_acquire held;
    py::print(lenient_text(text), "end"_a = "");
  };
  launch.warn = [](const Note& note) {
    const py::gil_scoped_acquire held;
    from_errors("warn_from_kernel")(to_python(note.place), note.text);
  };
  // Taking the GIL can mean waiting for another thread, so it is done only now and then.
  launch.poll = [last = std::chrono::steady_clock::now()]() mutable {
    const auto now = std::chrono::steady_clock::now();
    if (now - last < std::chrono::milliseconds(50)) return;
    last = now;
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
}

void bind_emulator(py::module_& module) {
  module.attr("DEFAULT_MAX_STEPS") = kDefaultMaxSteps;
  py::dict devices;
  for (const GpuModel& model : gpu_models()) devices[py::cast(model.name)] = model.num_sms;
  module.attr("DEVICES") = devices;
  module.def("default_device",
             [](std::string_view arch) { return default_gpu_model(parse_target(arch).sm).name; });
  py::class_<Launch>(module, "Options")
      .def(py::init([](bool check, bool strict, uint64_t seed, uint64_t max_steps,
                       std::string device, uint32_t registers, uint32_t threads, bool profile) {
        return Launch{.registers = registers,
                      .check = check,
                      .strict = strict,
                      .device = std::move(device),
                      .seed = seed,
                      .max_steps = max_steps,
                      .threads = threads,
                      .profiles = profile ? std::make_shared<std::vector<Profile>>() : nullptr};
      }))
      .def("profiles", [](const Launch& options) {
        py::list all;
        if (options.profiles == nullptr) return all;
        for (const Profile& profile : *options.profiles) all.append(to_python(profile));
        return all;
      });
  py::class_<emulator::Region>(module, "Region")
      .def(py::init(
          [](std::string name, uintptr_t data, size_t size, bool writable, uint64_t address) {
            return emulator::Region{std::move(name), reinterpret_cast<std::byte*>(data), size,
                                    writable, address};
          }))
      .def_readonly("address", &emulator::Region::address);
  module.attr("MAX_ARRAYS") = kWindowsPerArea - 1;
  module.def("array_address",
             [](uint64_t number) { return window_middle(Area::arrays, number + 1); });
  module.def("load_variable",
             [](std::string_view ptx, std::string_view name, const py::object& number) {
               return to_python(load_variable(ptx, name, numbering_by(number)));
             });
  module.def("with_addresses", [](std::vector<emulator::Region> regions) {
    assign_addresses(regions);
    return regions;
  });
  module.def("encode_tensor_map", [](const TensorMapRecipe& recipe, uint64_t address) {
    const EncodedTensorMap encoded = encode_tensor_map(
        make_tensor_map("the array", recipe.type, recipe.rank, address, recipe.numbers));
    return py::bytes(reinterpret_cast<const char*>(&encoded), sizeof encoded);
  });
  py::class_<Kernel>(module, "Kernel")
      .def(py::init([](std::string_view ptx, std::string_view entry, const py::object& number) {
             return Kernel(ptx, entry, numbering_by(number));
           }),
           "ptx"_a, "entry"_a, "number"_a = py::none())
      .def("variables", [](const Kernel& kernel) { return to_python(kernel.variables()); })
      .def("launch", &launch_kernel);
  py::register_local_exception_translator(translate_emulation_errors);
}

}  // namespace ws::bindings
