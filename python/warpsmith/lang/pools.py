"""Allocators that divide shared and tensor memory while a kernel is parsed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from warpsmith import core_language as T, layout as layouts
from warpsmith._core.expr import Type
from warpsmith.builder.builder import current
from warpsmith.errors import CompileError
from warpsmith.lang.checks import checked_cta_group, constant
from warpsmith.lang.types import Buffer, Expr, Int
from warpsmith.runtime.tensor_map import SWIZZLE_MODES

Shape: TypeAlias = Sequence[Int] | Int
_Layout: TypeAlias = layouts.Layout | Literal["default"] | None

_WIDEST_SWIZZLE_PERIOD = 1024  # Bytes.
_TMEM_LANES = 128
_TMEM_COLUMNS = 512


def _extents(shape: Shape) -> list[int]:
    several = shape if isinstance(shape, Sequence) else [shape]
    return [constant(extent, "an extent of a pool's buffer") for extent in several]


def _footprint(shape: list[int], strides: Sequence[Int] | None, layout: _Layout) -> int:
    """The elements that a buffer takes up, its padding included."""
    reach = 0
    if isinstance(layout, layouts.Layout):
        reach = constant(layout.span(), "the span of the layout")
    elif strides:
        steps = [constant(stride, "a stride") for stride in strides]
        reach = 1 + sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True))
    return max(math.prod(shape), reach)


def _swizzle_period(layout: _Layout) -> int:
    if not isinstance(layout, layouts.ComposeLayout):
        return 1
    return 1 << (layout.per_element + layout.atom_len + layout.swizzle_len)


def _widest_swizzle(shape: list[int], dtype: str) -> int:
    """The mode of the widest swizzle whose span divides a row."""
    columns = math.prod(shape[-1:])
    modes = SWIZZLE_MODES.values()
    return max(m for m in modes if not m or columns % layouts.mma_atom_shape(dtype, m)[-1] == 0)


@T.meta_class
class SMEMPool:
    """Hands out consecutive parts of dynamic shared memory, or of what `ptr` points to.

    `offset` is the byte at which the next part may start.
    """

    def __init__(self, ptr: Expr | None = None) -> None:
        self._owns_memory = ptr is None
        if ptr is None:
            ptr = T.alloc_buffer(
                (0,), "uint8", scope="shared.dyn", align=_WIDEST_SWIZZLE_PERIOD
            ).data
        self.ptr = ptr
        self.offset = 0
        self.max_offset = 0
        self._committed: int | None = None

    def alloc(
        self,
        shape: Shape,
        dtype: str = "float32",
        strides: Sequence[Int] | None = None,
        scope: str = "shared.dyn",
        align: int = 0,
        layout: _Layout = "default",
    ) -> Buffer:
        """The next buffer. It is aligned to its element and its swizzle, whatever `align` is."""
        shape, element = _extents(shape), Type(dtype)
        alignment = math.lcm(constant(align, "align") or 1, element.bytes(_swizzle_period(layout)))
        start = -(-self.offset // alignment) * alignment
        self.move_base_to(start + element.bytes(_footprint(shape, strides, layout)))
        return T.decl_buffer(
            shape, dtype, self.ptr, strides, byte_offset=start, scope=scope, layout=layout
        )

    def alloc_mma(
        self,
        shape: Shape,
        dtype: str = "float16",
        swizzle: int | Literal["auto"] = "auto",
        align: int = 1024,
    ) -> Buffer:
        """A tile that TMA can fill, and that `wgmma` and `tcgen05.mma` can read.

        `swizzle` is the span in bytes, as for `T.tensor_map`: 0, 32, 64 or 128. "auto" is the
        widest that divides a row.
        """
        if isinstance(swizzle, str) and swizzle == "auto":
            return self.alloc_tcgen05_mma_AB(shape, dtype, "auto", align)
        if isinstance(swizzle, str) or constant(swizzle, "swizzle") not in SWIZZLE_MODES:
            raise CompileError(f'swizzle is "auto", or 0, 32, 64 or 128 bytes, not {swizzle!r}')
        return self.alloc_tcgen05_mma_AB(shape, dtype, SWIZZLE_MODES[int(swizzle)], align)

    def alloc_tcgen05_mma_AB(
        self,
        shape: Shape,
        dtype: str = "float16",
        swizzle_mode: int | str = "auto",
        align: int = 1024,
    ) -> Buffer:
        """TIRx's form of `alloc_mma`. `swizzle_mode` is a `SwizzleMode`, "none" or "auto"."""
        extents = _extents(shape)
        if isinstance(swizzle_mode, str):
            if swizzle_mode not in ("auto", "none"):
                raise CompileError(
                    f'swizzle_mode is "auto", "none" or a SwizzleMode, not {swizzle_mode!r}'
                )
            is_auto = swizzle_mode == "auto"
            swizzle_mode = _widest_swizzle(extents, dtype) if is_auto else SWIZZLE_MODES[0]
        layout = layouts.mma_shared_layout(dtype, swizzle_mode, extents)
        return self.alloc(shape, dtype, align=align, layout=layout)

    def move_base_to(self, offset: int) -> None:
        """Moves the cursor. Moving it back lets later buffers share memory with earlier ones."""
        self.offset = constant(offset, "a pool's offset")
        self.max_offset = max(self.max_offset, self.offset)
        if self._committed is not None and self.offset > self._committed:
            raise CompileError(
                f"this needs {self.offset} bytes, "
                f"but the pool was committed with {self._committed}",
                help="call commit() after the last allocation",
            )

    def commit(self, size: int | None = None) -> None:
        """Asks the launch for all the bytes handed out so far, or for a larger `size`."""
        if self._owns_memory:
            self._committed = constant(
                self.max_offset if size is None else size, "the pool's size", self.max_offset
            )
            T.attr({"tirx.dyn_smem_bytes": self._committed})


@T.meta_class
class TMEMPool:
    """Allocates `total_cols` columns of tensor memory, and hands out consecutive parts of them.

    `addr` is the shared word that receives their address, and `offset` the next free column.
    """

    def __init__(
        self,
        pool: SMEMPool,
        total_cols: int = _TMEM_COLUMNS,
        *,
        cta_group: int = 1,
        alloc_warp: Int = 0,
        dealloc_warp: Int | None = None,
        tmem_addr: Buffer | Expr | None = None,
        sync_after_alloc: bool = True,
    ) -> None:
        self.total_cols = constant(total_cols, "total_cols")
        if self.total_cols not in (32, 64, 128, 256, _TMEM_COLUMNS):
            raise CompileError(f"total_cols is a power of two from 32 to 512, not {total_cols}")
        slot = pool.alloc((1,), "uint32") if tmem_addr is None else tmem_addr
        self.addr = current().as_scalar(slot[0] if isinstance(slot, Buffer) else slot)
        self.offset = 0
        self._cta_group = f"cta_group::{checked_cta_group(cta_group)}"
        self._alloc_warp = alloc_warp
        self._dealloc_warp = alloc_warp if dealloc_warp is None else dealloc_warp
        self._sync_after_alloc = sync_after_alloc
        self._called: set[str] = set()

    def alloc(
        self,
        shape: Shape,
        dtype: str = "float32",
        *,
        layout: layouts.Layout | None = None,
        cols: int | None = None,
    ) -> Buffer:
        """The next buffer. Without a layout, its rows are lanes."""
        shape = _extents(shape)
        if layout is None:
            if len(shape) != 2:
                raise CompileError(
                    f"a buffer of shape {tuple(shape)} in tensor memory needs layout="
                )
            layout = layouts.TileLayout(
                layouts.S[tuple(shape) : (1 @ layouts.TLane, 1 @ layouts.TCol)]
            )
        if (lanes := layout.span("TLane")) > _TMEM_LANES:
            raise CompileError(
                f"this buffer spans {lanes} lanes, but tensor memory has {_TMEM_LANES}"
            )
        needed = -(-Type(dtype).bytes(int(layout.span("TCol"))) // 4)
        start = self.offset
        self.move_base_to(start + (needed if cols is None else constant(cols, "cols", needed)))
        # An allocation of every column can only start at 0, which saves reading `addr`.
        address = start if self.total_cols == _TMEM_COLUMNS else self.addr + T.uint32(start)
        return T.decl_buffer(shape, dtype, scope="tmem", allocated_addr=address, layout=layout)

    def alloc_sf(self, shape: Shape, dtype: str, *, sf_per_mma: int, sf_reuse: int = 1) -> Buffer:
        """Scale factors, of shape ([stages,] rows, scales * sf_reuse)."""
        shape = _extents(shape)
        if len(shape) not in (2, 3) or shape[-1] % constant(sf_reuse, "sf_reuse", 1):
            raise CompileError(
                f"scale factors have the shape ([stages,] rows, scales * {sf_reuse}), "
                f"not {tuple(shape)}"
            )
        *stages, rows, columns = shape
        layout = layouts.sf_tmem_layout(rows, columns // sf_reuse, sf_per_mma, sf_reuse, *stages)
        return self.alloc(shape, dtype, layout=layout)

    def alloc_tcgen05_mma_A(
        self, shape: Shape, dtype: str = "bfloat16", *, cols: int | None = None, **mma: Any
    ) -> Buffer:
        """The left operand of an MMA. `mma` is `M=`, `cta_group=` and `ws=`, as for its layout."""
        layout = layouts.tmem_mma_operand_layout("A", _extents(shape), dtype, **mma)
        return self.alloc(shape, dtype, layout=layout, cols=cols)

    def alloc_tcgen05_mma_D(
        self, shape: Shape, dtype: str = "float32", *, cols: int | None = None, **mma: Any
    ) -> Buffer:
        """An accumulator. `mma` is `M=`, `cta_group=`, `ws=` and `group=`, as for its layout."""
        layout = layouts.tmem_mma_operand_layout("D", _extents(shape), dtype, **mma)
        return self.alloc(shape, dtype, layout=layout, cols=cols)

    alloc_tcgen05_mma_C = alloc_tcgen05_mma_D

    def move_base_to(self, col: int) -> None:
        """Moves the cursor. Moving it back lets later buffers share columns with earlier ones."""
        self.offset = constant(col, "a pool's column")
        if self.offset > self.total_cols:
            raise CompileError(
                f"this needs {self.offset} columns of tensor memory, "
                f"but the pool has {self.total_cols}"
            )

    def commit(self) -> None:
        """One warp allocates the columns. Other warps need a barrier before they use them."""
        self._once("commit")
        with current().if_(T.cuda.thread_rank() // 32 == self._alloc_warp):
            allocate = T.ptx[f"tcgen05.alloc.{self._cta_group}.sync.aligned.shared::cta.b32"]
            T.evaluate(allocate(T.address_of(self.addr), self.total_cols))
            if self._sync_after_alloc:
                T.evaluate(T.cuda.warp_sync())

    def dealloc(self) -> None:
        """One warp frees the columns. A barrier must first show that nothing uses them."""
        self._once("dealloc")
        with current().if_(T.cuda.thread_rank() // 32 == self._dealloc_warp):
            T.evaluate(T.ptx[f"tcgen05.relinquish_alloc_permit.{self._cta_group}.sync.aligned"]())
            free = T.ptx[f"tcgen05.dealloc.{self._cta_group}.sync.aligned.b32"]
            T.evaluate(free(self.addr, self.total_cols))

    def _once(self, method: str) -> None:
        if method in self._called:
            raise CompileError(f"{method}() of this pool has been called already")
        self._called.add(method)
