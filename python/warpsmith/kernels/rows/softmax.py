"""`ws.kernels.softmax`: the kernel, its operator, and the function that runs it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from warpsmith import PrimFunc, T, Tx
from warpsmith.kernels.rows.group import Reduce
from warpsmith.kernels.rows.operands import (
    RowsConfig,
    check_float_rows,
    declare_rows,
)
from warpsmith.kernels.rows.partition import (
    RowPartition,
    count_rows,
    declare_groups,
)
from warpsmith.kernels.rows.softmax_backward import softmax_backward
from warpsmith.kernels.rows.tiling import choose_tiling
from warpsmith.lang.types import Buffer, Expr
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, Split, run


def _exp(x: Expr) -> Expr:
    """By the hardware's ex2, which for x near 0 is off by a few units in the last place."""
    return T.cuda.exp2_approx(x * math.log2(math.e))


def _exponentiate(values: Buffer, maximum: Expr) -> None:
    Tx.map(values, lambda x: _exp(x - maximum), values)


def _joint_total(reduce: Reduce, maximum: Expr, total: Expr) -> tuple[Expr, Expr]:
    """Sums the threads' totals of exp(x - maximum), whose maxima differ."""
    joint_max = reduce("max", maximum)
    return joint_max, reduce("sum", total * _exp(maximum - joint_max))


@T.jit
def softmax_rows(x: T.handle, out: T.handle, *, config: T.constexpr) -> None:
    """Y = exp(X) / sum(exp(X)), along the last axis. Each thread works from its own maximum."""
    X, Y = declare_rows((x, out), config)

    T.device_entry()
    group, row = declare_groups(count_rows(X), config.tiling, scalars=2)
    part = RowPartition(X, config.tiling, group, row)
    values = part.alloc()
    thread_max = T.min_value("float32")  # finite, since inf - inf is NaN
    total = 0.0
    for chunk in range(part.chunks, unroll=False):
        part.load(chunk, (values, X), fill=-math.inf)
        old_max = thread_max
        thread_max = T.max(thread_max, Tx.reduce(values, "max"))
        _exponentiate(values, thread_max)
        total = total * _exp(old_max - thread_max) + Tx.reduce(values, "sum")
    part.prefetch(X)
    row_max, row_total = group.all_reduce(_joint_total, thread_max, total)
    factor = T.cuda.fdividef(_exp(thread_max - row_max), row_total)
    for chunk in range(part.chunks - 1, -1, -1, unroll=False):
        if chunk < part.chunks - 1:
            part.load(chunk, (values, X), fill=-math.inf)
            _exponentiate(values, thread_max)
        Tx.mul(values, values, factor)
        part.store(chunk, Y, values)


@dataclasses.dataclass(frozen=True)
class Softmax(Op[RowsConfig]):
    """The operator of `softmax`. Its operand is `x`."""

    name = "softmax"
    operands = (Operand("x", overlap="same"),)
    unsaved = ("x",)

    def infer(self, x: Shaped) -> tuple[ArraySpec]:
        check_float_rows("softmax", "x", x)
        return (ArraySpec(x.shape, x.dtype),)

    def splits(self, x: Shaped) -> list[Split]:
        """By rows."""
        return [Split({"x": axis}, (axis,)) for axis in range(len(x.shape) - 1)]

    def configs(self, device: DeviceInfo, x: ArrayInfo, out: ArrayInfo) -> Iterator[RowsConfig]:
        yield RowsConfig(len(x.shape), x.dtype, choose_tiling(device, [x, out]))

    def build(self, config: RowsConfig) -> PrimFunc:
        return softmax_rows.specialize(config=config)

    def backward(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        x: Any,
        *,
        needed: Sequence[bool],
        emulate: str | None = None,
    ) -> tuple[Any]:
        """The gradient of `x`."""
        return (softmax_backward(grads[0], outputs[0], emulate=emulate),)


def softmax(x: Any, out: Any = None, emulate: str | None = None) -> Any:
    """`exp(x) / sum(exp(x))` along the last axis, computed in float32 and without overflow.

    `x` holds bfloat16, float16 or float32, with any strides. `out` and `emulate` are as for
    `rms_norm`.
    """
    return run(Softmax, (), x, out=out, emulate=emulate)
