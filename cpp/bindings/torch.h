// What a torch tensor means beyond what DLPack says of it.
#pragma once

#include <cuda.h>

#include "bindings/bindings.h"
#include "plan/argument.h"

namespace ws::bindings::torch {

// Why the memory that `view` describes does not hold the values of `tensor`; null if it does.
const char* misdescription(py::handle tensor, const plan::Tensor& view, bool on_host);

// Whether `object` is of a subclass of torch's tensor, such as DTensor, other than Parameter.
bool is_subclass(py::handle object);
// Whether autograd is recording what happens to `tensor`.
bool is_tracked(py::handle tensor);
// Whether it is a dual tensor of forward-mode differentiation.
bool has_tangent(py::handle tensor);
// Lets a backward pass see that a tensor which it saved has changed.
void note_write(py::handle tensor);

CUstream current_stream(int gpu);
// An uninitialised tensor, from the allocator of that stream.
py::object empty_bytes(uint64_t bytes, int gpu);

}  // namespace ws::bindings::torch
