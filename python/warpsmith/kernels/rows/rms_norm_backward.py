"""`ws.kernels.rms_norm_backward`: the kernels, their operator, and the function that runs it.

Each row is read once for both gradients. A group of threads takes one row after another and sums
their parts of the weight's gradient. A second launch adds up the groups' sums, in a fixed order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from warpsmith import PrimFunc, T, Tx
from warpsmith.kernels.rows.group import sums
from warpsmith.kernels.rows.operands import (
    RowsConfig,
    check_alike,
    check_weighted_rows,
    declare_rows,
    declare_weight,
)
from warpsmith.kernels.rows.partition import RowPartition, count_rows, declare_groups, dot
from warpsmith.kernels.rows.tiling import choose_persistent_tiling
from warpsmith.lang.types import Buffer
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, run

SUM_ROWS, SUM_COLUMNS = 512, 16


@T.inline
def _sum_rows(Total: Buffer, Parts: Buffer) -> None:
    with T.launch("weight"):
        left = SUM_COLUMNS * T.cta_id([T.ceildiv(Parts.shape[1], SUM_COLUMNS)])
        T.thread_id([512])
        parts, totals = [Tx.cta.alloc((SUM_ROWS, SUM_COLUMNS), "float32") for _ in range(2)]
        Tx.cta.zero(totals)
        for top in range(0, Parts.shape[0], SUM_ROWS):
            block = Parts[top : top + SUM_ROWS, left : left + SUM_COLUMNS]
            Tx.cta.copy(parts, block, mask="bounds", other=0)
            Tx.cta.add(totals, totals, parts)
        total, rounded = [Tx.cta.alloc((SUM_COLUMNS,), kind) for kind in ("float32", Total.dtype)]
        Tx.cta.sum(total, totals, axes=0)
        Tx.cta.cast(rounded, total)
        Tx.cta.copy(Total[left : left + SUM_COLUMNS], rounded, mask="bounds")


@T.jit
def rms_norm_backward_rows(
    grad: T.handle,
    x: T.handle,
    weight: T.handle,
    eps: T.float32,
    dx: T.handle,
    dweight: T.handle,
    *,
    config: T.constexpr,
) -> None:
    """With N = X * factor: dX = (dY * W - N * mean(dY * W * N)) * factor, and dW sums dY * N."""
    tiling = config.tiling
    dY, X, dX = declare_rows((grad, x, dx), config)
    W, dW = declare_weight(weight, X, config), declare_weight(dweight, X, config)
    groups: T.let = T.int32(T.min(count_rows(X), tiling.prefetch_distance))
    length = X.shape[-1]
    Parts = T.workspace(
        (groups, length), "float32", zeroed=not tiling.one_chunk, strides=(length, 1)
    )

    with T.launch("rows"):
        group, first_row = declare_groups(groups, tiling, scalars=2)
        own = RowPartition(Parts, tiling, group, first_row)
        grads, values, weights, weighted, parts = [own.alloc() for _ in range(5)]
        Tx.zero(parts)
        for top in range(0, count_rows(X), tiling.prefetch_distance, unroll=False):
            part = RowPartition(X, tiling, group, top + first_row)
            squares, products = 0.0, 0.0
            for chunk in range(part.chunks, unroll=False):
                part.load(chunk, (grads, dY), (values, X), (weights, W))
                Tx.mul(weighted, grads, weights)
                squares += dot(values, values)
                products += dot(values, weighted)
            part.prefetch(dY)
            part.prefetch(X)
            squares, products = group.all_reduce(sums, squares, products)
            factor = T.Select(part.length > 0, T.rsqrt(squares / T.float32(length) + eps), 0.0)
            mean = products * factor / T.float32(length)
            for chunk in range(part.chunks - 1, -1, -1, unroll=False):
                if chunk < part.chunks - 1:
                    part.load(chunk, (grads, dY), (values, X), (weights, W))
                    Tx.mul(weighted, grads, weights)
                if not tiling.one_chunk:
                    own.load(chunk, (parts, Parts))
                Tx.mul(values, values, factor)
                Tx.fma(parts, grads, values, parts)
                Tx.fma(values, values, -mean, weighted)
                Tx.mul(values, values, factor)
                part.store(chunk, dX, values)
                if not tiling.one_chunk:
                    own.store(chunk, Parts, parts)
        if tiling.one_chunk:
            own.store(0, Parts, parts)
    _sum_rows(dW, Parts)


@dataclasses.dataclass(frozen=True)
class RmsNormBackward(Op[RowsConfig]):
    """The operator of `rms_norm_backward`. Its operands are `grad`, `x`, `weight` and `eps`."""

    name = "rms_norm_backward"
    operands = (Operand("grad"), Operand("x"), Operand("weight"), Operand("eps", number=True))

    def infer(
        self, grad: Shaped, x: Shaped, weight: Shaped, eps: float
    ) -> tuple[ArraySpec, ArraySpec]:
        check_weighted_rows(self.name, x, weight)
        check_alike(self.name, "grad", grad, "x", x)
        return ArraySpec(x.shape, x.dtype), ArraySpec(weight.shape, weight.dtype)

    def configs(
        self,
        device: DeviceInfo,
        grad: ArrayInfo,
        x: ArrayInfo,
        weight: ArrayInfo,
        eps: float,
        dx: ArrayInfo,
        dweight: ArrayInfo,
    ) -> Iterator[RowsConfig]:
        tiling = choose_persistent_tiling(device, [x, grad, dx, weight])
        yield RowsConfig(len(x.shape), x.dtype, tiling, weight.dtype)

    def build(self, config: RowsConfig) -> PrimFunc:
        return rms_norm_backward_rows.specialize(config=config)


def rms_norm_backward(
    grad: Any, x: Any, weight: Any, eps: float = 1e-6, emulate: str | None = None
) -> Any:
    """The gradients of `x` and `weight`, given `grad`, which is that of `rms_norm(x, weight, eps)`.

    They are new arrays, with the shapes and dtypes of `x` and `weight`. `grad` is like `x`.
    """
    return run(RmsNormBackward, (), grad, x, weight, eps, emulate=emulate)
