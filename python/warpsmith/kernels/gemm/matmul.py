"""`ws.kernels.matmul`: checks the arrays, brings them into form, and picks a kernel."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from warpsmith.arrays import ArrayInfo, describe, leading_columns
from warpsmith.errors import ArgumentError
from warpsmith.kernels import host
from warpsmith.kernels.gemm import blackwell, hopper_tiling
from warpsmith.kernels.gemm.ampere import ampere_matmul
from warpsmith.kernels.gemm.hopper import hopper_matmul
from warpsmith.kernels.gemm.product import LINE, PTX_TYPES, Form
from warpsmith.kernels.gemm.repack import repack
from warpsmith.script.function import PrimFunc

_FLOAT8 = {"float8_e4m3fn", "float8_e5m2"}
_OUTPUTS = ("bfloat16", "float16", "float32")


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    emulate: str | None = None,
    *,
    scale_a: Any = 1.0,
    scale_b: Any = 1.0,
    fast_accumulation: bool = False,
) -> Any:
    """`(scale_a * a) @ (scale_b * b)`, summed in float32, for matrices of any shape and strides.

    `a` and `b` are both bfloat16, both float16, or each float8_e4m3fn or float8_e5m2. The result
    goes to `out`, of bfloat16, float16 or float32, or to a new array of `a`'s framework and type
    (bfloat16 for fp8). A scale is a number, or a float32 array with one value, or one for each row
    of `a` or column of `b`. `fast_accumulation` leaves fp8 sums in the tensor cores, which keep
    fewer bits. With `emulate`, such as "sm_90a", NumPy arrays go through the emulator.
    """
    on_host = emulate is not None
    left, right = describe(a, "a", on_host=on_host), describe(b, "b", on_host=on_host)
    m, n, k = _check_operands(left, right)
    is_float8 = left.dtype in _FLOAT8
    if out is None:
        out = host.allocate(a, (m, n), "bfloat16" if is_float8 else left.dtype)
    result = describe(out, "out", on_host=on_host)
    check_output(result, m, n)
    alpha_a, vector_a = _scale(scale_a, "scale_a", (m, 1), on_host)
    alpha_b, vector_b = _scale(scale_b, "scale_b", (1, n), on_host)
    if m == 0 or n == 0:
        return out

    machine = host.machine(left.device, emulate)
    plan = _PLANS.get(machine.arch, _plan_mma) if k > 0 else _plan_mma
    # Every fp8 value is a float16, which is how mma.sync gets exact sums and older GPUs any at all.
    widen = is_float8 and plan is _plan_mma and not (fast_accumulation and machine.capability >= 89)
    a, a_dtype, a_k_major = in_form(machine, a, left, 1, widen, result)
    b, b_dtype, b_k_major = in_form(machine, b, right, 0, widen, result)
    alpha = alpha_a * alpha_b
    scales = [vector for vector in (vector_a, vector_b) if vector is not None]
    form = Form(
        a_dtype,
        b_dtype,
        result.dtype,
        a_k_major,
        b_k_major,
        c_aligned=suits_tma(result),
        scaled=alpha != 1.0 or bool(scales),
        fast_accumulation=fast_accumulation or a_dtype not in _FLOAT8,
    )
    absent = tuple(name for name, v in (("scale_a", vector_a), ("scale_b", vector_b)) if v is None)
    kernel, sizes = plan(form, absent, m, n, k, machine.multiprocessors)
    machine.run(kernel, a, b, out, alpha, *scales, *sizes)
    return out


@functools.lru_cache(maxsize=4096)
def _plan_wgmma(
    form: Form, absent: tuple[str, ...], m: int, n: int, k: int, multiprocessors: int
) -> tuple[PrimFunc, tuple[int, ...]]:
    tiling = hopper_tiling.choose(form, m, n, k, multiprocessors)
    groups = math.prod(tiling.groups(m, n))
    clusters = groups if tiling.splits > 1 else min(groups, multiprocessors // tiling.cluster)
    return hopper_matmul.specialize(form=form, tiling=tiling, **dict.fromkeys(absent)), (clusters,)


def _plan_mma(
    form: Form, absent: tuple[str, ...], m: int, n: int, k: int, multiprocessors: int
) -> tuple[PrimFunc, tuple[int, ...]]:
    fills_the_gpu = min(m, n) > 64 and m * n >= multiprocessors * 128 * 128
    tile = 128 if fills_the_gpu else 64
    return ampere_matmul.specialize(form=form, tile=tile, **dict.fromkeys(absent)), ()


_PLANS: dict[str, Callable[..., tuple[PrimFunc, tuple[int, ...]]]] = {
    "sm_90a": _plan_wgmma,
    **dict.fromkeys(blackwell.TARGETS, blackwell.plan),
}


def _check_operands(a: ArrayInfo, b: ArrayInfo) -> tuple[int, int, int]:
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        raise ArgumentError(
            f"matmul: 'a' must be (m, k) and 'b' (k, n), but they are {a.shape} and {b.shape}"
        )
    if not ((a.dtype == b.dtype and a.dtype in PTX_TYPES) or {a.dtype, b.dtype} <= _FLOAT8):
        raise ArgumentError(
            "matmul: 'a' and 'b' must both hold bfloat16, float16 or an 8-bit float, "
            f"but hold {a.dtype} and {b.dtype}"
        )
    return a.shape[0], b.shape[1], a.shape[1]


def check_output(out: ArrayInfo, m: int, n: int) -> None:
    """Refuses an array that cannot receive an m by n product."""
    if out.shape != (m, n):
        raise ArgumentError(f"matmul: 'out' must have shape {(m, n)}, but has {out.shape}")
    if out.dtype not in _OUTPUTS:
        raise ArgumentError(f"matmul: 'out' must hold {' or '.join(_OUTPUTS)}, not {out.dtype}")
    if m * n and ((m > 1 and out.strides[0] == 0) or (n > 1 and out.strides[1] == 0)):
        raise ArgumentError(f"matmul: 'out' is a broadcast view, with strides {out.strides}")


def _scale(scale: Any, name: str, shape: tuple[int, int], on_host: bool) -> tuple[float, Any]:
    """A scale as a number and, if it is an array, a vector."""
    if isinstance(scale, numbers.Real):
        return float(scale), None
    info = describe(scale, name, on_host=on_host)
    fits = math.prod(info.shape) == 1 or info.shape in (shape, (math.prod(shape),))
    if info.dtype != "float32" or not fits:
        raise ArgumentError(
            f"matmul: '{name}' must be a number, or float32 with one value or of shape {shape}, "
            f"but is {info.dtype} of shape {info.shape}"
        )
    return 1.0, scale if len(info.shape) == 1 else scale.reshape(-1)


def _has_aligned_lines(x: ArrayInfo, axis: int) -> bool:
    """Whether `axis` is contiguous, and each line along it starts at a multiple of 16 bytes."""
    pitch = x.strides[1 - axis]
    contiguous = x.strides[axis] == 1 or x.shape[axis] == 1
    return contiguous and pitch >= x.shape[axis] and (x.address | pitch * x.itemsize) % 16 == 0


def suits_tma(out: ArrayInfo) -> bool:
    """Whether `out` is row-major, with whole rows of 16-byte units."""
    return _has_aligned_lines(out, 1) and out.shape[1] * out.itemsize % 16 == 0


def in_form(
    machine: host.Machine, array: Any, x: ArrayInfo, k_axis: int, widen: bool, out: ArrayInfo
) -> tuple[Any, str, bool]:
    """An operand that the kernels can read, its dtype, and whether it is K-major.

    That takes a copy if its lines are misaligned, if it is fp8 and not K-major, which the tensor
    cores require, or if `out` may overwrite it.
    """
    dtype = "float16" if widen else x.dtype
    k_major_only = np.dtype(dtype).itemsize == 1
    if not widen and not x.may_overlap(out):
        if _has_aligned_lines(x, k_axis):
            return array, dtype, True
        if _has_aligned_lines(x, 1 - k_axis) and not k_major_only:
            return array, dtype, False

    densest = int(abs(x.strides[1]) <= abs(x.strides[0]))
    axis = k_axis if k_major_only else densest
    length, per_line = x.shape[axis], LINE // np.dtype(dtype).itemsize
    padded = host.allocate(array, (x.shape[1 - axis], -(-length // per_line) * per_line), dtype)
    kernel = repack.specialize(
        x_dtype=x.dtype, y_dtype=dtype, transpose=axis == 0, turns=axis != densest
    )
    machine.run(kernel, array, padded)
    copy = leading_columns(padded, length)
    return copy.T if axis == 0 else copy, dtype, axis == k_axis
