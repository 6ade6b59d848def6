// What the files that fill `_core.runtime` share.
#pragma once

#include "bindings/bindings.h"

namespace ws::bindings {

using ReleaseGil = py::call_guard<py::gil_scoped_release>;

// The context variable that `ws.emulating` sets, and its value, which is None outside any block.
py::handle emulation_variable();
py::object emulation();

void bind_arrays(py::module_& module);
void bind_gpu(py::module_& module);
void bind_module(py::module_& module);
void bind_launch(py::module_& module);

}  // namespace ws::bindings
