#include "bindings/stream_use.h"

#include <algorithm>

#include "bindings/lifetimes.h"
#include "runtime/dlpack.h"
#include "runtime/stream.h"

namespace ws::bindings {

StreamUse::StreamUse(Arguments& arguments) : arguments_(arguments), stream_(arguments.stream()) {
  release_finished(stream_);
  // torch orders its own work, and gives the tensors of a graph a pool of their own.
  const bool only_torch = std::ranges::all_of(arguments.arrays(), [](const ArraySource& array) {
    return array.protocol.framework == Framework::torch;
  });
  if (only_torch) return;
  graph_ = runtime::capture_of(stream_).graph;
  if (graph_ != nullptr) return;  // A graph cannot wait for a stream outside it.
  for (const ArraySource& array : arguments.arrays()) {
    CUstream other = arguments.current_stream(array.protocol).value_or(stream_);
    if (array.protocol.framework == Framework::own) other = runtime::fallback_stream();
    if (other == stream_ || std::ranges::count(others_, other) != 0) continue;
    others_.push_back(other);
    runtime::wait_for_stream(stream_, other);
  }
}

void StreamUse::finish() {
  for (CUstream other : others_) runtime::wait_for_stream(other, stream_);
  std::vector<py::object> kept;
  for (const ArraySource& array : arguments_.arrays()) {
    const Framework framework = array.protocol.framework;
    if (framework == Framework::own)
      held_by<runtime::DeviceArray>(array.object).memory->note_use(stream_);
    // torch and CuPy reuse memory in the order of their streams, and freeing our own waits.
    const bool is_ordered = framework == Framework::own || framework == Framework::cupy;
    if (framework == Framework::torch || (is_ordered && graph_ == nullptr)) continue;
    kept.push_back(array.capsule ? array.capsule
                                 : py::reinterpret_borrow<py::object>(array.object));
  }
  if (kept.empty()) return;
  if (graph_ != nullptr) return keep_with_graph(graph_, std::move(kept));
  keep_until_done(stream_, std::move(kept));
}

}  // namespace ws::bindings
