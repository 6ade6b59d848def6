#include "bindings/workspace.h"

#include "bindings/lifetimes.h"
#include "bindings/torch.h"

namespace ws::bindings {
namespace {

bool can_allocate(Framework framework) {
  return framework == Framework::torch || framework == Framework::cupy;
}

}  // namespace

uint64_t CallWorkspace::allocate(uint64_t bytes) {
  CUstream stream = arguments_.stream();
  if (const runtime::Capture capture = runtime::capture_of(stream); capture.graph != nullptr)
    return allocate_for_graph(capture, bytes);
  if (can_allocate(arguments_.stream_framework())) return allocate_in_framework(bytes);
  return pooled_.emplace(gpu_, bytes, stream).address();
}

uint64_t CallWorkspace::allocate_in_framework(uint64_t bytes) {
  if (arguments_.stream_framework() == Framework::torch) {
    owner_ = torch::empty_bytes(bytes, gpu_.ordinal);
    return owner_.attr("data_ptr")().cast<uint64_t>();
  }
  owner_ = py::module_::import("cupy.cuda").attr("alloc")(bytes);
  return owner_.attr("ptr").cast<uint64_t>();
}

// A framework may not know of the capture, so the graph owns the memory. Calls that follow one
// another in it share that, or a graph of many would hold a workspace for each.
uint64_t CallWorkspace::allocate_for_graph(const runtime::Capture& capture, uint64_t bytes) {
  struct Shared {
    uint64_t capture = 0;
    CUstream stream = nullptr;
    uint64_t address = 0;
    uint64_t bytes = 0;
  };
  thread_local Shared last;
  CUstream stream = arguments_.stream();
  if (last.capture == capture.id && last.stream == stream && last.bytes >= bytes)
    return last.address;
  uint64_t address = 0;
  // Not from torch: its graph trees refuse memory that stays allocated in their pool.
  if (arguments_.stream_framework() == Framework::cupy) {
    const runtime::OutsideCapture outside;
    address = allocate_in_framework(bytes);
  } else {
    auto memory = std::make_shared<runtime::DeviceMemory>(gpu_, bytes);
    address = memory->address();
    owner_ = py::cast(std::move(memory));
  }
  keep_with_graph(capture.graph, {owner_});
  last = {capture.id, stream, address, bytes};
  return address;
}

}  // namespace ws::bindings
