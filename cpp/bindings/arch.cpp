#include "arch/target.h"
#include "bindings/bindings.h"

namespace ws::bindings {

void bind_arch(py::module_& module) {
  module.def("capability_of", [](std::string_view arch) {
    int sm = parse_target(arch).sm;
    return py::make_tuple(sm / 10, sm % 10);
  });
  module.def("shared_bytes_of",
             [](std::string_view arch) { return parse_target(arch).max_shared_bytes_per_block(); });
}

}  // namespace ws::bindings
