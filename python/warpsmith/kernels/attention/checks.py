"""The checks of arguments that the attention operators share. `name` is the operator's."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from warpsmith.errors import ArgumentError
from warpsmith.kernels.attention.variant import Causal
from warpsmith.kernels.rows.vectors import has_whole_vectors
from warpsmith.ops import ArrayInfo, Operand, Shaped

Window: TypeAlias = tuple[int | None, int | None]

MAX_HEAD_DIM = 256
# With these limits, a query's index plus a length plus a side of the window fits in an int32.
MAX_LENGTH = 2**29
MAX_WINDOW = 2**30

# A scale of 0 stands for head_dim ** -0.5.
NUMBER_OPERANDS = (
    Operand("scale", number=True),
    Operand("softcap", number=True, optional=True),
    Operand("window_left", number=True, optional=True),
    Operand("window_right", number=True, optional=True),
)


def number_operands(
    name: str, scale: float | None, softcap: float | None, window: Window | None
) -> tuple[float, float | None, int | None, int | None]:
    """The values of NUMBER_OPERANDS for a caller's options."""
    if window is None:
        window = None, None
    elif not isinstance(window, Sequence) or len(window) != 2:
        raise ArgumentError(f"{name}: 'window' must be a pair (left, right), not {window!r}")
    return (
        0.0 if scale is None else _positive(name, "scale", scale),
        None if softcap is None else _positive(name, "softcap", softcap),
        None if window[0] is None else _window_side(name, window[0]),
        None if window[1] is None else _window_side(name, window[1]),
    )


def check_numbers(
    name: str, scale: float, softcap: float | None, left: int | None, right: int | None
) -> None:
    """Checks the values of NUMBER_OPERANDS, for `infer`."""
    number_operands(name, scale or None, softcap, (left, right))


def checked_causal(name: str, causal: object) -> Causal:
    """False, True or "bottom_right"."""
    if causal is True or causal is False:
        return causal
    if isinstance(causal, str) and causal == "bottom_right":
        return "bottom_right"
    if causal is None or (isinstance(causal, int | np.bool_) and causal in (0, 1)):
        return bool(causal)
    raise ArgumentError(f"{name}: 'causal' must be False, True or 'bottom_right', not {causal!r}")


def check_dtypes(name: str, q: Shaped, k: Shaped, v: Shaped) -> None:
    """Checks that queries, keys and values hold one of the 16-bit floats."""
    if not q.dtype == k.dtype == v.dtype or q.dtype not in ("bfloat16", "float16"):
        raise ArgumentError(
            f"{name}: 'q', 'k' and 'v' must all hold bfloat16 or all float16, "
            f"but hold {q.dtype}, {k.dtype} and {v.dtype}"
        )


def check_qkv(name: str, q: Shaped, k: Shaped, v: Shaped, packed: bool = False) -> None:
    """Checks the dtypes and shapes of dense or `packed` queries, keys and values."""
    check_dtypes(name, q, k, v)
    if packed:
        forms = "(tokens, heads, head_dim)", "(kv_tokens, kv_heads, head_dim)"
        fit = len(q.shape) == len(k.shape) == 3
    else:
        forms = "(batch, heads, length, head_dim)", "(batch, kv_heads, kv_length, head_dim)"
        fit = len(q.shape) == len(k.shape) == 4 and q.shape[0] == k.shape[0]
    if not fit or k.shape != v.shape or q.shape[-1] != k.shape[-1]:
        raise ArgumentError(
            f"{name}: 'q' must be {forms[0]}, and 'k' and 'v' both {forms[1]}, "
            f"but they are {q.shape}, {k.shape} and {v.shape}"
        )
    check_heads(name, q.shape[1], k.shape[1], q.shape[-1])


def check_heads(name: str, heads: int, kv_heads: int, head_dim: int) -> None:
    """Checks the size of a head, and that each head of K serves equally many of Q."""
    if head_dim % 8 or not 0 < head_dim <= MAX_HEAD_DIM:
        raise ArgumentError(
            f"{name}: head_dim must be a multiple of 8, from 8 to {MAX_HEAD_DIM}, not {head_dim}"
        )
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise ArgumentError(
            f"{name}: the {heads} heads of 'q' cannot share the {kv_heads} of 'k' evenly"
        )


def check_kv_lengths(name: str, kv_lengths: Shaped | None, batches: int) -> None:
    """Checks the array of each request's number of keys, if there is one."""
    if kv_lengths is not None and (kv_lengths.dtype, kv_lengths.shape) != ("int32", (batches,)):
        raise ArgumentError(
            f"{name}: 'kv_lengths' must be int32 of shape ({batches},), "
            f"but is {kv_lengths.dtype} of shape {kv_lengths.shape}"
        )


def check_cu_seqlens(name: str, of_q: Shaped, of_k: Shaped) -> None:
    """Checks the offsets of packed sequences."""
    is_vector = len(of_q.shape) == 1 and of_q.shape[0] > 0
    if not (of_q.dtype == of_k.dtype == "int32" and is_vector and of_q.shape == of_k.shape):
        raise ArgumentError(
            f"{name}: 'cu_seqlens_q' and 'cu_seqlens_k' must both be int32 of shape (batch + 1,), "
            f"but are {of_q.dtype} of shape {of_q.shape} and {of_k.dtype} of shape {of_k.shape}"
        )


def check_rows(name: str, **arrays: ArrayInfo) -> None:
    """Checks that rows can move in vectors of 16 bytes, for `configs`."""
    for label, x in arrays.items():
        if 0 not in x.shape and (not has_whole_vectors(x, 8) or min(x.strides) < 0):
            raise ArgumentError(
                f"{name}: the rows of '{label}' must be contiguous and start at multiples of "
                f"16 bytes, in rising order, but its strides are {x.strides} and its address "
                f"is {x.address:#x}: pass a contiguous copy"
            )


def _positive(name: str, what: str, value: object) -> float:
    # The kernels compute with a float32.
    if not isinstance(value, numbers.Real) or not 1e-38 <= float(value) <= 1e38:
        raise ArgumentError(f"{name}: '{what}' must be positive, 1e-38 to 1e38, not {value!r}")
    return float(value)


def _window_side(name: str, side: object) -> int:
    if not isinstance(side, numbers.Real) or not float(side).is_integer() or side < 0:
        raise ArgumentError(
            f"{name}: each side of 'window' must be a number of keys from 0 on, or None for "
            f"no limit, not {side!r}"
        )
    return min(int(float(side)), MAX_WINDOW)
