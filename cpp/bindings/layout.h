// Conversions between Python values and layouts.
#pragma once

#include "bindings/expr.h"
#include "layout/layout.h"

namespace ws::bindings {

// Takes a warpsmith.layout.Layout; throws CompileError for anything else.
layout::Layout to_layout(py::handle value);
// A warpsmith.layout.TileLayout, or a ComposeLayout if there is a swizzle.
py::object from_layout(const layout::Layout& layout);

}  // namespace ws::bindings
