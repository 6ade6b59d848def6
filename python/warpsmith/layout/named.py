"""The layouts that the hardware fixes."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from warpsmith._core import layout as core
from warpsmith.layout.algebra import Layout, wrap


class SwizzleMode(enum.IntEnum):
    """How many bytes of a row TMA and the tensor cores shuffle together."""

    SWIZZLE_NONE = 0
    SWIZZLE_32B_ATOM = 1
    SWIZZLE_64B_ATOM = 2
    SWIZZLE_128B_ATOM = 3


def mma_atom_shape(dtype: str, swizzle_mode: int, shape: Sequence[int] | None = None) -> list[int]:
    """The rows and columns of one swizzle atom, after enough ones to have the rank of `shape`."""
    return core.mma_atom_shape(dtype, swizzle_mode, len(shape or ()))


def mma_atom_layout(dtype: str, swizzle_mode: int) -> Layout:
    """The swizzle over one dense atom."""
    return wrap(core.mma_atom_layout(dtype, swizzle_mode))


def mma_shared_layout(dtype: str, swizzle_mode: int, shape: Sequence[int]) -> Layout:
    """A shared tile that TMA can fill and the tensor cores can read: blocks of columns, each one
    atom wide. Dimensions before the last two are dense outside."""
    return wrap(core.mma_shared_layout(dtype, swizzle_mode, shape))


def wg_local_layout(cols: int, rows: int = 128) -> Layout:
    """Thread r of the warpgroup holds row r."""
    return wrap(core.wg_local_layout(cols, rows))


def mma_fragment_layout(operand: str, shape: Sequence[int], dtype: str = "float16") -> Layout:
    """A warp's registers for `mma.sync`: "A" is (M, K), "B" is (K, N), "C" and "D" are (M, N)."""
    return wrap(core.mma_fragment_layout(operand, shape, dtype))


def wgmma_fragment_layout(operand: str, shape: Sequence[int], dtype: str = "float16") -> Layout:
    """A warpgroup's registers for `wgmma`: "A" is (M, K), "C" and "D" are (M, N)."""
    return wrap(core.wgmma_fragment_layout(operand, shape, dtype))


def tcgen05_atom_layout(instr_shape: str, tensor_shape: Sequence[int], dtype: str) -> Layout:
    """A warpgroup's registers for `tcgen05.ld` and `tcgen05.st` of a shape such as "16x256b"."""
    return wrap(core.tcgen05_atom_layout(instr_shape, tensor_shape, dtype))


def tmem_datapath_layout(datapath: str, rows: int, cols: int, sub_slab: int = 0) -> Layout:
    """One CTA's accumulator in tensor memory, by the PTX manual's letter, "A" to "G"."""
    return wrap(core.tmem_datapath_layout(datapath, rows, cols, sub_slab))


def tmem_mma_operand_layout(
    operand: str,
    shape: Sequence[int],
    dtype: str,
    *,
    M: int,
    cta_group: int,
    ws: bool = False,
    sparse: bool = False,
    group: Sequence[int] | None = None,
) -> Layout:
    """Operand "A" or "D" of a `tcgen05.mma` in tensor memory. Strides count elements, so the
    layout is the same for every dtype."""
    core.element_bits(dtype)
    return wrap(core.tmem_mma_operand_layout(operand, shape, M, cta_group, ws, sparse, group or ()))


def sf_smem_layout(
    rows: int, SF_K: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> Layout:
    """8-bit scale factors in shared memory, of shape ([pipe_depth,] rows, SF_K * sf_reuse)."""
    return wrap(core.sf_smem_layout(rows, SF_K, sf_per_mma, sf_reuse, pipe_depth))


def sf_tmem_layout(
    rows: int, SF_K: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> Layout:
    """The same scale factors in tensor memory, with a copy for each warp."""
    return wrap(core.sf_tmem_layout(rows, SF_K, sf_per_mma, sf_reuse, pipe_depth))
