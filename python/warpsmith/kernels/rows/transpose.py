"""`ws.kernels.transpose`: reads rows, transposes them in shared memory, and writes rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warpsmith import PrimFunc, T, Tx
from warpsmith.errors import ArgumentError
from warpsmith.kernels.rows.vectors import (
    are_contiguous,
    match_rows,
    require_whole_vectors,
    vector_size,
)
from warpsmith.lang.types import Buffer, Expr
from warpsmith.layout import ComposeLayout, S, TileLayout, tx
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, Split, run

THREADS = 512


class TransposeConfig(NamedTuple):
    """Everything that the kernel is specialised on."""

    dtype: str
    vector_size: int
    contiguous: bool


def _declare_matrix(handle: Expr, shape: tuple[Expr, Expr], config: TransposeConfig) -> Buffer:
    size = config.vector_size
    X = match_rows(handle, shape, config.dtype, config.contiguous, size)
    require_whole_vectors(X, size)
    # Rounding changes nothing, but shows the compiler that every vector is whole and aligned.
    length, pitch = (n // size * size for n in (shape[1], X.strides[0]))
    return T.decl_buffer((shape[0], length), X.dtype, X.data, (pitch, X.strides[1]), layout=None)


@T.jit
def transpose_tiles(x: T.handle, out: T.handle, *, config: T.constexpr) -> None:
    """Y = X.T, a square for each CTA. Neighbouring CTAs write along the rows of Y."""
    rows, columns = T.int32(), T.int32()
    X = _declare_matrix(x, (rows, columns), config)
    Y = _declare_matrix(out, (columns, rows), config)
    size = T.meta_var(config.vector_size)
    side = T.meta_var(128 if size >= 8 else 64)
    tiles_m: T.let = T.ceildiv(rows, side)

    T.device_entry()
    T.launch_options(min_blocks_per_sm=3)
    cta = T.cta_id([T.int64(tiles_m) * T.ceildiv(columns, side)])
    T.thread_id([THREADS])
    top: T.let = T.int32(cta % tiles_m) * side
    left: T.let = T.int32(cta // tiles_m) * side
    tile = T.alloc_shared((side, side), X.dtype, layout=_swizzled(side, size))
    values = T.alloc_local((side, side), X.dtype, layout=_by_vectors(side, size))
    # Without masks, the addresses of a thread's rows come from one another.
    is_inside = top <= rows - side and left <= columns - side
    if is_inside:
        Tx.cta.copy(values, X[top : top + side, left : left + side])
    else:
        Tx.cta.copy(values, X[top : top + side, left : left + side], mask="bounds", other=0)
    Tx.cta.copy(tile, values)
    T.cuda.cta_sync()
    Tx.cta.copy(values, tile.permute(1, 0))
    if is_inside:
        Tx.cta.copy(Y[left : left + side, top : top + side], values)
    else:
        Tx.cta.copy(Y[left : left + side, top : top + side], values, mask="bounds")


def _swizzled(side: int, size: int) -> ComposeLayout:
    """Vector v of row r is at v ^ (r // size), so neither rows nor columns have bank conflicts."""
    base, bits, shift = (n.bit_length() - 1 for n in (size, side // size, side))
    return ComposeLayout(base, bits, shift, TileLayout(S[side, side]))


def _by_vectors(side: int, size: int) -> TileLayout:
    """Consecutive threads hold consecutive vectors."""
    return TileLayout(S[(side * side // THREADS // size, THREADS, size) : (size, 1 @ tx, 1)])


@dataclasses.dataclass(frozen=True)
class Transpose(Op[TransposeConfig]):
    """The operator of `transpose`. Its operand is `x`."""

    name = "transpose"
    operands = (Operand("x"),)
    unsaved = ("x", "outputs")

    def infer(self, x: Shaped) -> tuple[ArraySpec]:
        if len(x.shape) != 2:
            raise ArgumentError(f"transpose: 'x' must be a matrix, but has shape {x.shape}")
        return (ArraySpec(x.shape[::-1], x.dtype),)

    def splits(self, x: Shaped) -> list[Split]:
        """By rows or by columns."""
        return [Split({"x": axis}, (1 - axis,)) for axis in (0, 1)]

    def configs(
        self, device: DeviceInfo, x: ArrayInfo, out: ArrayInfo
    ) -> Iterator[TransposeConfig]:
        yield TransposeConfig(x.dtype, vector_size(x, out), are_contiguous(x, out))

    def build(self, config: TransposeConfig) -> PrimFunc:
        return transpose_tiles.specialize(config=config)

    def backward(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        x: Any,
        *,
        needed: Sequence[bool],
        emulate: str | None = None,
    ) -> tuple[Any]:
        """The gradient of `x`, which is the transpose of the output's."""
        return (transpose(grads[0], emulate=emulate),)


def transpose(x: Any, out: Any = None, emulate: str | None = None) -> Any:
    """A copy of the matrix `x`, transposed. It may have any strides, and elements of 1 to 8 bytes.

    The result goes to `out`, or to a new row-major array of `x`'s framework and type. With
    `emulate`, such as "sm_90a", NumPy arrays go through the emulator.
    """
    return run(Transpose, (), x, out=out, emulate=emulate)
