"""The arguments that every matmul kernel takes, and the way from accumulators to C."""

from __future__ import annotations

import dataclasses
from typing import Any

from warpsmith import T

PTX_TYPES = {
    "bfloat16": "bf16",
    "float16": "f16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}
LINE = 128  # bytes: the span of the swizzle, and so the depth of a tile along K


@dataclasses.dataclass(frozen=True)
class Form:
    """What a kernel is specialised on besides its tiling. No size is part of it.

    A and B have one contiguous dimension, and their lines start at multiples of 16 bytes.
    """

    a_dtype: str
    b_dtype: str
    c_dtype: str
    a_k_major: bool = True  # K is the contiguous dimension: A is row-major
    b_k_major: bool = True  # likewise: B is column-major
    c_aligned: bool = True  # C is row-major, with whole rows of 16-byte units
    scaled: bool = False
    fast_accumulation: bool = True

    @property
    def itemsize(self) -> int:
        """The bytes of an element of A or B."""
        return 1 if self.a_dtype.startswith("float8") else 2

    @property
    def depth(self) -> int:
        """The elements along K in one step."""
        return LINE // self.itemsize

    @property
    def ptx_types(self) -> str:
        """The types of A and B, as an MMA instruction spells them."""
        return f"{PTX_TYPES[self.a_dtype]}.{PTX_TYPES[self.b_dtype]}"


def registers(array: Any, first: Any, count: int) -> list[Any]:
    """`count` elements of a local array, as the operands of an instruction."""
    return [array[first + i] for i in range(count)]


def tile_at(index: Any, tiles_m: Any, tiles_n: Any, band: int) -> tuple[Any, Any]:
    """The place of a tile, going down bands of `band` rows so that a wave's operands stay in L2."""
    index, band_tiles = T.uint32(index), T.uint32(band * tiles_n)
    which, within = index // band_tiles, index % band_tiles
    top = which * T.uint32(band)
    height = T.min(T.uint32(band), T.uint32(tiles_m) - top)
    across = T.int32(within // height)
    # Every other band runs backwards, and so starts on the columns that were read last.
    return T.int32(top + within % height), T.Select(which & 1 == 0, across, tiles_n - 1 - across)


@T.meta_class
class Product:
    """C = alpha * scale_a * (A @ B) * scale_b, where a scale has one value, or one for each line.

    Every tensor core gives a thread its sums in quads: two neighbours in a row of C, and the two
    eight rows below. The next quad is eight columns on.
    """

    def __init__(
        self, form: Form, a: Any, b: Any, c: Any, alpha: Any, scale_a: Any, scale_b: Any
    ) -> None:
        def matrix(handle: Any, shape: Any, dtype: str, row_major: bool) -> Any:
            strides = (T.int64(), 1) if row_major else (1, T.int64())
            return T.match_buffer(handle, shape, dtype, strides=strides, align=16)

        def vector(handle: Any) -> Any:
            return None if handle is None else T.match_buffer(handle, (T.int32(),), "float32")

        self.form, self.alpha = form, alpha
        self.m, self.n, self.k = T.int32(), T.int32(), T.int32()
        self.A = matrix(a, (self.m, self.k), form.a_dtype, form.a_k_major)
        self.B = matrix(b, (self.k, self.n), form.b_dtype, not form.b_k_major)
        if form.c_aligned:
            self.C = matrix(c, (self.m, self.n), form.c_dtype, row_major=True)
        else:
            self.C = T.match_buffer(
                c, (self.m, self.n), form.c_dtype, strides=(T.int64(), T.int64())
            )
        self.scale_a, self.scale_b = vector(scale_a), vector(scale_b)

    @T.inline
    def scale(self, sums: Any, first: Any, quads: int, row: Any, column: Any) -> None:
        """Scales the quads from `sums[first]` on, of which the first is at (row, column)."""
        if self.form.scaled:
            factor = T.alloc_local((2,), "float32")
            for half in T.unroll(2):
                factor[half] = self.alpha
                if self.scale_a is not None:
                    factor[half] *= _clamped(self.scale_a, row + 8 * half)
            if self.scale_b is not None:
                if self.scale_b.shape[0] == 1:
                    for half in T.unroll(2):
                        factor[half] *= self.scale_b[0]
                else:
                    for i in T.unroll(2 * quads):
                        by = _clamped(self.scale_b, column + i // 2 * 8 + i % 2)
                        for half in T.unroll(2):
                            sums[first + i // 2 * 4 + 2 * half + i % 2] *= by
            for i in T.unroll(4 * quads):
                sums[first + i] *= factor[i // 2 % 2]

    @T.inline
    def pack(self, pair: Any, low: Any, high: Any) -> None:
        """Rounds two sums into one word of a 16-bit C."""
        T.ptx[f"cvt.rn.{PTX_TYPES[self.form.c_dtype]}x2.f32"](pair, high, low)

    @T.inline
    def store(self, sums: Any, first: Any, quads: int, row: Any, column: Any) -> None:
        """Writes quads straight from registers, leaving out what lies beyond C."""
        for half in T.unroll(2):
            y: T.let = row + 8 * half
            if y < self.m:
                for quad in T.unroll(quads):
                    at: T.let = first + 4 * quad + 2 * half
                    self._store_pair(y, column + 8 * quad, sums[at], sums[at + 1])

    @T.inline
    def _store_pair(self, y: Any, x: Any, low: Any, high: Any) -> None:
        if not self.form.c_aligned:
            if x < self.n:
                self.C[y, x] = T.cast(low, self.form.c_dtype)
            if x + 1 < self.n:
                self.C[y, x + 1] = T.cast(high, self.form.c_dtype)
        elif self.form.c_dtype == "float32":
            T.ptx.st.global_.v2.f32(self.C.ptr_to([y, x]), low, high, pred=x < self.n)
        else:
            pair = T.local_scalar("uint32")
            self.pack(pair, low, high)
            T.ptx.st.global_.b32(self.C.ptr_to([y, x]), pair, pred=x < self.n)


def _clamped(vector: Any, index: Any) -> Any:
    """Serves both a scale with one value and the lines beyond the edge of C."""
    return vector[T.min(index, vector.shape[0] - 1)]
