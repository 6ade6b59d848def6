#include "bindings/bindings.h"

PYBIND11_MODULE(_core, core) {
  using namespace ws::bindings;
  auto add = [&](const char* name, void (*bind)(py::module_&)) {
    py::module_ submodule = core.def_submodule(name);
    bind(submodule);
  };
  add("support", bind_support);
}
