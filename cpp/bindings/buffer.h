#pragma once

#include "bindings/expr.h"
#include "ir/buffer.h"

namespace ws::bindings {

// Python's Buffer. pybind11 cannot hold a pointer to const, which ir::Buffer is.
struct PyBuffer {
  ir::Buffer buffer;

  const ir::BufferNode* operator->() const { return buffer.get(); }
};

}  // namespace ws::bindings
