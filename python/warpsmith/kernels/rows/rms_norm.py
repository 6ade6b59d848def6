"""`ws.kernels.rms_norm`: the kernel, its operator, and the function that runs it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from warpsmith import PrimFunc, T, Tx
from warpsmith.kernels.rows.group import sums
from warpsmith.kernels.rows.operands import (
    RowsConfig,
    check_weighted_rows,
    declare_rows,
    declare_weight,
)
from warpsmith.kernels.rows.partition import (
    RowPartition,
    count_rows,
    declare_groups,
    dot,
)
from warpsmith.kernels.rows.rms_norm_backward import rms_norm_backward
from warpsmith.kernels.rows.tiling import choose_tiling
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, Split, run


@T.jit
def rms_norm_rows(
    x: T.handle, weight: T.handle, eps: T.float32, out: T.handle, *, config: T.constexpr
) -> None:
    """Y = X / sqrt(mean(X * X) + eps) * W, along the last axis."""
    tiling = config.tiling
    X, Y = declare_rows((x, out), config)
    W = declare_weight(weight, X, config)

    T.device_entry()
    if tiling.threads == 512:  # Or unaligned weights would take the second CTA's registers.
        T.launch_options(min_blocks_per_sm=2)
    group, row = declare_groups(count_rows(X), tiling, scalars=1)
    if config.programmatic:
        T.launch_options(programmatic=True)
        T.ptx.griddepcontrol.launch_dependents()
        T.ptx.griddepcontrol.wait()
    part = RowPartition(X, tiling, group, row)
    values, weights = part.alloc(), part.alloc()
    squares = 0.0
    for chunk in range(part.chunks, unroll=False):
        part.load(chunk, (values, X))
        squares += dot(values, values)
    # Small groups have the registers to read their weights while they reduce.
    early = T.meta_var(tiling.threads < 512)
    if early:
        part.load_weights(0, weights, W)
    part.prefetch(X)
    (total,) = group.all_reduce(sums, squares)
    factor = T.rsqrt(total / T.float32(X.shape[-1]) + eps)
    for chunk in range(part.chunks - 1, -1, -1, unroll=False):
        if chunk < part.chunks - 1:
            part.load(chunk, (values, X))
        if not early:
            part.load_weights(chunk, weights, W)
        Tx.map(values, lambda x, w: x * factor * w, values, weights)
        part.store(chunk, Y, values)


@dataclasses.dataclass(frozen=True)
class RmsNorm(Op[RowsConfig]):
    """The operator of `rms_norm`. Its operands are `x`, `weight` and the number `eps`."""

    name = "rms_norm"
    operands = (Operand("x", overlap="same"), Operand("weight"), Operand("eps", number=True))
    unsaved = ("outputs",)

    def infer(self, x: Shaped, weight: Shaped, eps: float) -> tuple[ArraySpec]:
        check_weighted_rows(self.name, x, weight)
        return (ArraySpec(x.shape, x.dtype),)

    def splits(self, x: Shaped, weight: Shaped, eps: float) -> list[Split]:
        """By rows."""
        return [Split({"x": axis}, (axis,)) for axis in range(len(x.shape) - 1)]

    def configs(
        self, device: DeviceInfo, x: ArrayInfo, weight: ArrayInfo, eps: float, out: ArrayInfo
    ) -> Iterator[RowsConfig]:
        tiling = choose_tiling(device, [x, out], [weight])
        # In a decoding step, the product that follows can then fetch its weights meanwhile.
        programmatic = device.capability >= 90 and math.prod(x.shape[:-1]) <= device.num_sms
        yield RowsConfig(len(x.shape), x.dtype, tiling, weight.dtype, programmatic=programmatic)

    def build(self, config: RowsConfig) -> PrimFunc:
        return rms_norm_rows.specialize(config=config)

    def backward(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        x: Any,
        weight: Any,
        eps: float,
        *,
        needed: Sequence[bool],
        emulate: str | None = None,
    ) -> tuple[Any, Any, None]:
        """The gradients of `x` and `weight`."""
        dx, dweight = rms_norm_backward(grads[0], x, weight, eps, emulate)
        return dx, dweight, None


def rms_norm(
    x: Any, weight: Any, eps: float = 1e-6, out: Any = None, emulate: str | None = None
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis, computed in float32.

    `x` and `weight` each hold bfloat16, float16 or float32, with any strides. The result goes to
    `out`, which may be `x`, or to a new array of `x`'s framework and type. With `emulate`, such as
    "sm_90a", NumPy arrays go through the emulator.
    """
    return run(RmsNorm, (), x, weight, eps, out=out, emulate=emulate)
