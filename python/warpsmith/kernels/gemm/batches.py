"""Operands of any rank, as matrices or as batches of them, by the rules of `torch.matmul`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from warpsmith import T
from warpsmith.errors import ArgumentError
from warpsmith.lang import FastDivisor
from warpsmith.lang.types import Bool, Buffer, Expr, Int

Role = Literal["a", "b", "out"]
MAX_TMA_RANK = 5


def result_shape(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """The shape of the product of arrays of these shapes."""
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ArgumentError(
            f"matmul: 'a' must be (..., m, k) and 'b' (..., k, n), but they are {a} and {b}"
        )
    shape = [*a[-2:-1], *(b[-1:] if len(b) > 1 else ())]
    for x, y in itertools.zip_longest(a[:-2][::-1], b[:-2][::-1], fillvalue=1):
        if x != y and x != 1 and y != 1:
            raise ArgumentError(f"matmul: the leading dimensions of {a} and {b} do not broadcast")
        shape.insert(0, y if x == 1 else x)
    return tuple(shape)


class Ranks(NamedTuple):
    """How many dimensions `a` and `b` have."""

    a: int = 2
    b: int = 2
    folds: bool = False  # `b` is one matrix, and the rows of all the others make one too.

    @property
    def batch(self) -> int:
        """How many of the result's dimensions are leading ones."""
        return max(self.a, self.b, 2) - 2

    def view(self, role: Role, shape: Sequence[Any], strides: Sequence[Any]) -> tuple[Any, Any]:
        """The shape and strides of an array as the kernels see it. They are ints, or run-time.

        A vector gains a dimension, with a stride that any alignment divides.
        """
        shape, strides = list(shape), list(strides)
        if self.b == 1 and role != "a":
            strides.append((shape[-1] + 15) // 16 * 16 if role == "b" else 1)
            shape.append(1)
        if self.a == 1 and role != "b":
            strides.insert(-1, (shape[-1] + 15) // 16 * 16)
            shape.insert(-1, 1)
        if self.folds and role != "b":
            pitch = _row_pitch(shape[:-1], strides[:-1])
            shape, strides = [math.prod(shape[:-1]), shape[-1]], [pitch, strides[-1]]
        return tuple(shape), tuple(strides)


def _row_pitch(shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    """The stride of the last dimension that has several elements."""
    pitch = strides[-1]
    for extent, stride in zip(shape, strides, strict=True):
        several = extent > 1
        if isinstance(several, bool):
            pitch = stride if several else pitch
        else:
            pitch = T.Select(several, stride, pitch)
    return pitch


def even_steps(shape: Sequence[Any], strides: Sequence[Any]) -> list[Bool]:
    """The conditions under which these dimensions can be folded into one."""
    step, conditions = _row_pitch(shape, strides), []
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        conditions.append((extent == 1) | (stride == step))
        step = step * extent
    return conditions


class Matrices(NamedTuple):
    """The indices of a matrix in each of A, B and C. They are empty if there is only one."""

    a: tuple[Expr, ...] = ()
    b: tuple[Expr, ...] = ()
    c: tuple[Expr, ...] = ()


@T.meta_class
class Batches:
    """The leading dimensions of C, and those of A and B, which broadcast to them.

    Construct it in the host section. The GEMMs of a batch are numbered in row-major order.
    """

    def __init__(self, a: Sequence[Expr], b: Sequence[Expr], c: Sequence[Expr]) -> None:
        self.a, self.b, self.count = a, b, math.prod(c, start=T.int32(1))
        self._divisors = [FastDivisor(extent) for extent in c[:0:-1]]

    def locate(self, batch: Int, A: Buffer, B: Buffer) -> Matrices:
        """The matrices of the GEMM with this number."""
        c: list[Int] = []
        for divisor in self._divisors:
            batch, index = divisor.divmod(batch)
            c.insert(0, index)
        c.insert(0, batch)
        return Matrices(_matrix(A, self.a, c), _matrix(B, self.b, c), tuple(map(T.int32, c)))


def _matrix(X: Buffer, extents: Sequence[Expr], c: Sequence[Int]) -> tuple[Expr, ...]:
    indices = [T.min(i, extent - 1) for i, extent in zip(c[::-1], extents[::-1], strict=False)]
    if len(X.shape) - 2 == len(extents):
        return tuple(indices[::-1])
    # A copy of an operand has its matrices along one dimension.
    flat = indices.pop()
    for extent in extents[1:]:
        flat = flat * extent + indices.pop()
    return (flat,)
