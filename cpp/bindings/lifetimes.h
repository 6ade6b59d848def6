// Keeps Python objects alive while the GPU may use their memory. All of this needs the GIL.
#pragma once

#include <cuda.h>

#include <optional>
#include <vector>

#include "bindings/bindings.h"

namespace ws::bindings {

// Until the GPU has done what `stream` holds now. The caller holds a ContextScope.
void keep_until_done(CUstream stream, std::vector<py::object> objects);
// Until `graph` and every executable made from it have gone.
void keep_with_graph(CUgraph graph, std::vector<py::object> objects);

// Lets go of what is no longer needed. The driver's own threads may not, so each launch,
// allocation and wait calls this.
void release_finished(std::optional<CUstream> launching = {});

}  // namespace ws::bindings
