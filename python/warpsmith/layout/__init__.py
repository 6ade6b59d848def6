"""Layouts say where each element of a tile lives, in memory and among threads."""

from warpsmith.layout.algebra import ComposeLayout, Layout, TileLayout, fusing_thread_axes
from warpsmith.layout.drawing import Drawing
from warpsmith.layout.named import (
    SwizzleMode,
    mma_atom_layout,
    mma_atom_shape,
    mma_fragment_layout,
    mma_shared_layout,
    sf_smem_layout,
    sf_tmem_layout,
    tcgen05_atom_layout,
    tmem_datapath_layout,
    tmem_mma_operand_layout,
    wg_local_layout,
    wgmma_fragment_layout,
)
from warpsmith.layout.notation import Axis, Iter, R, S, Scope

m, TLane, TCol = Axis.m, Axis.TLane, Axis.TCol
laneid, wid_in_wg, tid_in_wg = Axis.laneid, Axis.wid_in_wg, Axis.tid_in_wg
warpid, wgid, tx = Axis.warpid, Axis.wgid, Axis.tx
cbx, cby, cbz = Axis.cbx, Axis.cby, Axis.cbz
bx, by, bz = Axis.bx, Axis.by, Axis.bz

__all__ = [
    "Axis",
    "ComposeLayout",
    "Drawing",
    "Iter",
    "Layout",
    "R",
    "S",
    "Scope",
    "SwizzleMode",
    "TCol",
    "TLane",
    "TileLayout",
    "bx",
    "by",
    "bz",
    "cbx",
    "cby",
    "cbz",
    "fusing_thread_axes",
    "laneid",
    "m",
    "mma_atom_layout",
    "mma_atom_shape",
    "mma_fragment_layout",
    "mma_shared_layout",
    "sf_smem_layout",
    "sf_tmem_layout",
    "tcgen05_atom_layout",
    "tid_in_wg",
    "tmem_datapath_layout",
    "tmem_mma_operand_layout",
    "tx",
    "warpid",
    "wg_local_layout",
    "wgid",
    "wgmma_fragment_layout",
    "wid_in_wg",
]
