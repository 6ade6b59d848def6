"""`ws.kernels.rms_norm` and `ws.kernels.softmax`, which scale each row by what it sums to."""

from __future__ import annotations

import math
import operator
from typing import Any

from warpsmith import T
from warpsmith.arrays import ArrayInfo, describe
from warpsmith.errors import ArgumentError
from warpsmith.kernels import host
from warpsmith.kernels.rows.share import Share, choose_plan
from warpsmith.kernels.rows.vectors import match_rows

_FLOATS = ("bfloat16", "float16", "float32")


@T.jit
def rms_norm_rows(
    x: T.handle,
    w: T.handle,
    y: T.handle,
    eps: T.float32,
    *,
    rank: T.constexpr,
    dtype: T.constexpr,
    w_dtype: T.constexpr,
    plan: T.constexpr,
) -> None:
    """Y = X / sqrt(mean(X * X) + eps) * W, along the last axis."""
    shape = [T.int32() for _ in range(rank)]
    X = match_rows(x, shape, dtype, plan.contiguous)
    W = match_rows(w, shape[-1:], w_dtype, plan.contiguous)
    Y = match_rows(y, shape, dtype, plan.contiguous)

    T.device_entry()
    share = Share(shape, plan)
    source, target = share.row(X), share.row(Y)
    values = T.alloc_local((share.count,), "float32")
    squares = 0.0
    for chunk in range(share.chunks, unroll=False):
        share.load(values, source, chunk, 0.0)
        squares += share.fold(lambda total, value: T.fma(value, value, total), values, 0.0)
    share.prefetch(X)
    share.reduce(squares, "sum")
    factor = T.rsqrt(squares / T.float32(shape[-1]) + eps)
    for chunk in range(share.chunks - 1, -1, -1, unroll=False):
        if chunk < share.chunks - 1:
            share.load(values, source, chunk, 0.0)
        for i in T.unroll(share.count):
            values[i] *= factor
        share.store(target, chunk, values, W)


@T.inline
def exponential(result: Any, x: Any) -> None:
    """The hardware's own, which is good to a few units in float32's last place near 0."""
    T.ptx.ex2.approx.ftz.f32(result, x * math.log2(math.e))


@T.jit
def softmax_rows(
    x: T.handle, y: T.handle, *, rank: T.constexpr, dtype: T.constexpr, plan: T.constexpr
) -> None:
    """Y = exp(X) / sum(exp(X)), along the last axis. Each thread works from its own maximum."""
    shape = [T.int32() for _ in range(rank)]
    X = match_rows(x, shape, dtype, plan.contiguous)
    Y = match_rows(y, shape, dtype, plan.contiguous)

    T.device_entry()
    share = Share(shape, plan)
    source, target = share.row(X), share.row(Y)
    values = T.alloc_local((share.count,), "float32")
    top = T.min_value("float32")  # finite, since inf - inf is NaN
    total = 0.0
    shrink = T.local_scalar("float32")
    for chunk in range(share.chunks, unroll=False):
        share.load(values, source, chunk, -math.inf)
        old_top = top
        top = share.fold(T.max, values, top)
        for i in T.unroll(share.count):
            exponential(values[i], values[i] - top)
        exponential(shrink, old_top - top)
        total = total * shrink + share.fold(operator.add, values, 0.0)
    share.prefetch(X)
    row_top = top
    share.reduce(row_top, "max")
    exponential(shrink, top - row_top)
    total *= shrink
    share.reduce(total, "sum")
    factor = T.cuda.fdividef(shrink, total)
    for chunk in range(share.chunks - 1, -1, -1, unroll=False):
        if chunk < share.chunks - 1:
            share.load(values, source, chunk, -math.inf)
            for i in T.unroll(share.count):
                exponential(values[i], values[i] - top)
        for i in T.unroll(share.count):
            values[i] *= factor
        share.store(target, chunk, values)


def rms_norm(
    x: Any, weight: Any, eps: float = 1e-6, out: Any = None, emulate: str | None = None
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis, computed in float32.

    `x` and `weight` each hold bfloat16, float16 or float32, with any strides. The result goes to
    `out`, which may be `x`, or to a new array of `x`'s framework and type. With `emulate`, such as
    "sm_90a", NumPy arrays go through the emulator.
    """
    rows = _describe_floats("rms_norm", x, "x", emulate)
    weights = _describe_floats("rms_norm", weight, "weight", emulate)
    if weights.shape != rows.shape[-1:]:
        raise ArgumentError(
            f"rms_norm: 'weight' must have shape {rows.shape[-1:]}, but has {weights.shape}"
        )
    out, result = host.output(
        "rms_norm", out, x, rows.shape, rows.dtype, {"x": rows, "weight": weights}, in_place="x"
    )
    if 0 not in rows.shape:
        machine = host.machine(rows.device, emulate)
        plan = choose_plan([rows, weights, result], machine.multiprocessors)
        kernel = rms_norm_rows.specialize(
            rank=len(rows.shape), dtype=rows.dtype, w_dtype=weights.dtype, plan=plan
        )
        machine.run(kernel, x, weight, out, eps)
    return out


def softmax(x: Any, out: Any = None, emulate: str | None = None) -> Any:
    """`exp(x) / sum(exp(x))` along the last axis, computed in float32 and without overflow.

    `x` holds bfloat16, float16 or float32, with any strides. `out` and `emulate` are as for
    `rms_norm`.
    """
    rows = _describe_floats("softmax", x, "x", emulate)
    out, result = host.output("softmax", out, x, rows.shape, rows.dtype, {"x": rows}, in_place="x")
    if 0 not in rows.shape:
        machine = host.machine(rows.device, emulate)
        plan = choose_plan([rows, result], machine.multiprocessors)
        kernel = softmax_rows.specialize(rank=len(rows.shape), dtype=rows.dtype, plan=plan)
        machine.run(kernel, x, out)
    return out


def _describe_floats(function: str, array: Any, name: str, emulate: str | None) -> ArrayInfo:
    x = describe(array, name, on_host=emulate is not None)
    if x.dtype not in _FLOATS or not x.shape:
        raise ArgumentError(
            f"{function}: '{name}' must hold rows of bfloat16, float16 or float32, "
            f"but is {x.dtype} of shape {x.shape}"
        )
    return x
