"""`ws.kernels.attention`: checks the arrays and picks a tiling."""

from __future__ import annotations

import functools
import math
from typing import Any

from warpsmith.arrays import ArrayInfo, describe
from warpsmith.errors import ArgumentError, DeviceError
from warpsmith.kernels import host
from warpsmith.kernels.flash.hopper import hopper_attention
from warpsmith.kernels.flash.tiling import choose_band, choose_tiling
from warpsmith.kernels.rows.vectors import common_lanes
from warpsmith.script.function import PrimFunc


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    out: Any = None,
    emulate: str | None = None,
    *,
    scale: float | None = None,
) -> Any:
    """`softmax(q @ k.T * scale) @ v` for each head, on sm_90a. `scale` defaults to size ** -0.5.

    The arrays are (batch, heads, length, size), of bfloat16 or float16, with a size of 64 or 128.
    Their rows are contiguous and start at multiples of 16 bytes; other strides are free. `k` and
    `v` may have another length, and fewer heads: neighbouring heads of `q` then share one. If
    `causal`, query i sees the keys 0 to i. The result goes to `out`, or to a new array of `q`'s
    framework. With `emulate="sm_90a"`, NumPy arrays go through the emulator.
    """
    on_host = emulate is not None
    inputs = {
        name: describe(x, name, on_host=on_host) for name, x in zip("qkv", (q, k, v), strict=True)
    }
    _check_inputs(*inputs.values())
    if scale is not None and not 0 < scale < math.inf:
        raise ArgumentError(f"attention: 'scale' must be positive and finite, not {scale}")
    dtype, shape = inputs["q"].dtype, inputs["q"].shape
    out, result = host.output("attention", out, q, shape, dtype, inputs)
    if 0 in shape:
        return out
    for name, x in {**inputs, "out": result}.items():
        if common_lanes(x) == 1 or min(x.strides) < 0:
            raise ArgumentError(
                f"attention: the rows of '{name}' must be contiguous and start at multiples of 16 "
                f"bytes, in rising order, but its strides are {x.strides} and its address is "
                f"{x.address:#x}: pass a contiguous copy"
            )
    machine = host.machine(result.device, emulate)
    if machine.arch != "sm_90a":
        refusal = ArgumentError if on_host else DeviceError
        raise refusal(f"attention needs sm_90a, as an H100 or H200 is, not {machine.arch}")
    kernel, ctas, band = _plan(dtype, shape, bool(causal), machine.multiprocessors)
    scale = shape[3] ** -0.5 if scale is None else scale
    machine.run(kernel, q, k, v, out, scale * math.log2(math.e), ctas, band)
    return out


@functools.lru_cache(maxsize=4096)
def _plan(
    dtype: str, shape: tuple[int, ...], causal: bool, multiprocessors: int
) -> tuple[PrimFunc, int, int]:
    batches, heads, length, size = shape
    tiling = choose_tiling(size, length)
    kernel = hopper_attention.specialize(dtype=dtype, size=size, causal=causal, tiling=tiling)
    tiles = tiling.tiles(length)
    ctas = min(batches * heads * tiles, multiprocessors)
    return kernel, ctas, choose_band(batches * heads, tiles, ctas)


def _check_inputs(q: ArrayInfo, k: ArrayInfo, v: ArrayInfo) -> None:
    if not q.dtype == k.dtype == v.dtype or q.dtype not in ("bfloat16", "float16"):
        raise ArgumentError(
            "attention: 'q', 'k' and 'v' must all hold bfloat16 or all float16, "
            f"but hold {q.dtype}, {k.dtype} and {v.dtype}"
        )
    if not len(q.shape) == len(k.shape) == 4 or k.shape != v.shape or q.shape[::3] != k.shape[::3]:
        raise ArgumentError(
            "attention: 'q' must be (batch, heads, length, size), and 'k' and 'v' both "
            f"(batch, kv_heads, kv_length, size), but they are {q.shape}, {k.shape} and {v.shape}"
        )
    if q.shape[3] not in (64, 128):
        raise ArgumentError(f"attention: the head size must be 64 or 128, not {q.shape[3]}")
    if 0 in q.shape:
        return
    if 0 in k.shape:
        raise ArgumentError(f"attention: 'k' has shape {k.shape}, and so no key for a query to see")
    if q.shape[1] % k.shape[1]:
        raise ArgumentError(
            f"attention: the {q.shape[1]} heads of 'q' cannot share the {k.shape[1]} of 'k' evenly"
        )
