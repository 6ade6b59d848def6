import dataclasses

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.ops import ArraySpec, Op, Operand, Traced, bind, run, trace


@T.jit
def apply_each(
    X: T.Buffer(("m", "n"), "float32"),
    Y: T.Buffer(("count", "m", "n"), "float32"),
    *,
    functions: T.constexpr,
    derivatives: T.constexpr = False,
):
    """Like the library's kernels, it evaluates the functions on the padding of its tile too."""
    bound = bind(*functions)
    T.device_entry()
    j, i = T.thread_id([16, 8])
    x = X[T.min(i, m - 1), T.min(j, n - 1)]
    for k, function in T.static(enumerate(bound)):
        y = function.with_derivative(x, i, j)[1] if derivatives else function(x, i, j)
        largest = T.cuda.warp_max(y)  # so that no thread can skip the function
        if (i < m and j < n) or largest == 12345.5:
            Y[k, i, j] = y


@dataclasses.dataclass(frozen=True)
class Apply(Op):
    name = "apply"
    operands = (Operand("x"),)
    function: Traced

    def infer(self, x):
        return (ArraySpec((1, *x.shape), "float32"),)

    def configs(self, device, x, out):
        yield self.function

    def build(self, function):
        return apply_each.specialize(functions=(function,))


@pytest.fixture
def apply():
    """A function of the kind that the library has: `function(x[i, j], i, j)`."""

    def apply(x, function, out=None):
        options = (trace(function, "epilogue", "x, i, j"),)
        return run(Apply, options, x, out=out, emulate="sm_90a")[0]

    return apply


@pytest.fixture
def apply_all():
    """The same for many functions, in one kernel."""

    def apply_all(x, functions, derivatives=False):
        traced = tuple(trace(f, f"f{k}", "x, i, j") for k, f in enumerate(functions))
        kernel = apply_each.specialize(functions=traced, derivatives=derivatives)
        y = np.full((len(traced), *x.shape), np.nan, "float32")
        tensors = [tensor for each in traced for tensor in each.tensors]
        ws.compile(kernel, "sm_90a").emulate(x, y, *tensors, check="strict")
        return y

    return apply_all
