"""`ws.kernels.precompile`: every kernel that a weight can need, built before the first call."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from warpsmith._core.runtime import emulation
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm.matmul import Matmul, call_options, call_scales
from warpsmith.kernels.gemm.sm90.heuristic import MAX_RANKED_ROWS, ROW_STEP
from warpsmith.ops import ArrayInfo, ArraySpec, Traced, dense
from warpsmith.ops.runner import check_out_kind, find_device, runner_for
from warpsmith.runtime.arrays import describe


def precompile(
    b: Any,
    a: Any = None,
    out: Any = None,
    emulate: str | None = None,
    *,
    max_rows: int | None = None,
    scale_a: Any = 1.0,
    scale_b: Any = 1.0,
    bias: Any = None,
    epilogue: Callable[..., Any] | Traced | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
) -> int:
    """Compiles, in parallel, each kernel that `matmul` can choose for the (k, n) matrix `b`.

    That is for any number of rows, or for up to `max_rows`. The other arguments are those of one
    such call. `a` and `out` only show the dtype and rank of contiguous arrays: by default, `a` is a
    matrix of `b`'s dtype. In place of any array, `ws.ops.dense` may describe it. Nothing is
    launched. The result is the number of kernels.
    """
    if emulate is None and (block := emulation.get()) is not None:
        emulate = block.arch

    lowered = {each.name: each for each in Matmul.operands if each.autocast and out is None}

    def info(x: Any, name: str) -> Any:
        if x is None or isinstance(x, ArrayInfo):
            return x
        if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
            from warpsmith.ops.pytorch.calls import autocast

            x = autocast(lowered[name], x.detach()) if name in lowered else x.detach()
        return describe(x, name, on_host=emulate is not None)

    runner = runner_for(Matmul, call_options(fast_accumulation, epilogue, batch_invariant))
    alpha, scale_a, scale_b = call_scales(scale_a, scale_b)
    a, b, out, scale_a = info(a, "a"), info(b, "b"), info(out, "out"), info(scale_a, "scale_a")
    others = info(scale_b, "scale_b"), info(bias, "bias")
    if b is None or len(b.shape) != 2 or (a is not None and len(a.shape) < 2):
        raise ArgumentError("precompile: 'b' must be a matrix, and 'a' must have rows")
    if a is None:
        has_rows = scale_a is not None and len(scale_a.shape) > 0
        a = dense((scale_a.shape[0] if has_rows else 1, b.shape[0]), b.dtype)
    (result,) = runner.op.infer(a, b, alpha, scale_a, *others)
    if out is not None:
        check_out_kind(runner.op, out, result)
        result = ArraySpec(out.shape, out.dtype)
    if b.shape[1] == 0:
        return 0

    device, configs = find_device(b.device, emulate), set()
    for rows in _row_counts(max_rows):
        scales = (
            scale_a if scale_a is None or math.prod(scale_a.shape) == 1 else _with(scale_a, rows)
        )
        operands = _with(a, rows), b, alpha, scales, *others, _with(result, rows)
        configs.add(next(runner.op.configs(device, *operands)))
    # NVRTC, which takes most of the time, does not hold the interpreter's lock.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return len(list(threads.map(lambda config: runner.compile(config, device.arch), configs)))


def _row_counts(max_rows: int | None) -> Iterator[int]:
    """One from each range over which no kernel's heuristic changes its choice."""
    last = MAX_RANKED_ROWS if max_rows is None else min(max_rows, MAX_RANKED_ROWS)
    yield from range(ROW_STEP, last, ROW_STEP)
    if last > 0:
        yield last


def _with(x: ArrayInfo | ArraySpec, rows: int) -> ArrayInfo:
    """A contiguous array of the same dtype, rank and row length, with so many rows in all."""
    shape = (*[1] * (len(x.shape) - 2), rows, *x.shape[1:][-1:])
    return dense(shape, x.dtype)
