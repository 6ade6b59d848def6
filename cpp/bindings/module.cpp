#include "bindings/bindings.h"

PYBIND11_MODULE(_core, core) {
  using namespace ws::bindings;
  auto add = [&](const char* name, void (*bind)(py::module_&)) {
    py::module_ submodule = core.def_submodule(name);
    bind(submodule);
  };
  core.attr("__version__") = WARPSMITH_VERSION;
  add("support", bind_support);
  add("runtime", bind_runtime);
}
