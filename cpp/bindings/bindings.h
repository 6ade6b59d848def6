#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace ws::bindings {

namespace py = pybind11;
using namespace pybind11::literals;

// Each fills the submodule of `warpsmith._core` that has its name.
void bind_support(py::module_& module);
void bind_runtime(py::module_& module);

}  // namespace ws::bindings
