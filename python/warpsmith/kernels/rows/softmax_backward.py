"""`ws.kernels.softmax_backward`: the kernel, its operator, and the function that runs it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from warpsmith import PrimFunc, T, Tx
from warpsmith.kernels.rows.group import sums
from warpsmith.kernels.rows.operands import RowsConfig, check_alike, check_float_rows, declare_rows
from warpsmith.kernels.rows.partition import RowPartition, count_rows, declare_groups, dot
from warpsmith.kernels.rows.tiling import choose_tiling
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, run


@T.jit
def softmax_backward_rows(
    grad: T.handle, y: T.handle, out: T.handle, *, config: T.constexpr
) -> None:
    """dX = Y * (dY - sum(dY * Y)), along the last axis."""
    dY, Y, dX = declare_rows((grad, y, out), config)

    T.device_entry()
    group, row = declare_groups(count_rows(Y), config.tiling, scalars=1)
    part = RowPartition(Y, config.tiling, group, row)
    grads, values = part.alloc(), part.alloc()
    products = 0.0
    for chunk in range(part.chunks, unroll=False):
        part.load(chunk, (grads, dY), (values, Y))
        products += dot(grads, values)
    (mean,) = group.all_reduce(sums, products)
    for chunk in range(part.chunks - 1, -1, -1, unroll=False):
        if chunk < part.chunks - 1:
            part.load(chunk, (grads, dY), (values, Y))
        Tx.map(values, lambda y, dy: y * (dy - mean), values, grads)
        part.store(chunk, dX, values)


@dataclasses.dataclass(frozen=True)
class SoftmaxBackward(Op[RowsConfig]):
    """The operator of `softmax_backward`. Its operands are `grad` and `y`."""

    name = "softmax_backward"
    operands = (Operand("grad", overlap="same"), Operand("y", overlap="same"))

    def infer(self, grad: Shaped, y: Shaped) -> tuple[ArraySpec]:
        check_float_rows(self.name, "y", y)
        check_alike(self.name, "grad", grad, "y", y)
        return (ArraySpec(y.shape, y.dtype),)

    def configs(
        self, device: DeviceInfo, grad: ArrayInfo, y: ArrayInfo, out: ArrayInfo
    ) -> Iterator[RowsConfig]:
        yield RowsConfig(len(y.shape), y.dtype, choose_tiling(device, [y, grad, out]))

    def build(self, config: RowsConfig) -> PrimFunc:
        return softmax_backward_rows.specialize(config=config)


def softmax_backward(grad: Any, y: Any, out: Any = None, emulate: str | None = None) -> Any:
    """The gradient of `x`, given `y = softmax(x)` and `grad`, which is that of `y`.

    The arrays have one shape and dtype. `out` may be either of them.
    """
    return run(SoftmaxBackward, (), grad, y, out=out, emulate=emulate)
