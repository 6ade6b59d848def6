"""How the sm_90a kernel divides a GEMM among CTAs and warpgroups."""

from __future__ import annotations

from typing import NamedTuple

from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.scalars import ceildiv
from warpsmith.kernels.parts.tma import SWIZZLE_BYTES

USABLE_BYTES = 227 * 1024 - 512  # of shared memory, besides the barriers
MIN_K_TILES_PER_SPLIT = 4  # with `grid_split_k`
# The share of the SMs that clusters of each size can occupy, and 0.86 for other sizes. A cluster
# stays within a GPC, so one of more than two CTAs leaves some SMs unused.
_USABLE_SMS = {1: 1.0, 2: 1.0, 4: 0.91}


class Tiling(NamedTuple):
    """The compile-time choices of the kernel. With `swap_ab`, all of them describe C.T."""

    m: int  # rows of a CTA's tile: 64, 128, 192 or 256
    n: int  # its columns: a multiple of 8
    stages: int = 0  # `fitted` gives the most that fit
    cluster_m: int = 1  # CTAs above one another, which multicast B
    cluster_n: int = 1  # CTAs side by side, which multicast A
    cluster_split_k: int = 1  # CTAs of a cluster that split one tile's K; not with multicast
    grid_split_k: bool = False  # the grid splits K, and a second launch adds the partial results
    swap_ab: bool = False  # computes C.T = B.T @ A.T, so that the tile fits m in steps of 8
    overlap_epilogue: bool = False  # a tile is stored during the next tile's mainloop
    loads_scales: bool = False  # a second producer warp loads block scales; `fitted` sets it
    raster_group: int = 8  # see `RasterOrder`

    @property
    def consumers(self) -> int:
        """The warpgroups that issue MMAs."""
        return self.m // (64 * self.blocks)

    @property
    def blocks(self) -> int:
        """How many times 64 rows each of them has."""
        return 2 if self.m == 256 else 1

    @property
    def multicast_ctas(self) -> int:
        """The CTAs of a cluster that share their loads."""
        return self.cluster_m * self.cluster_n

    @property
    def cluster_size(self) -> int:
        """All the CTAs of a cluster."""
        return self.multicast_ctas * self.cluster_split_k

    @property
    def registers(self) -> tuple[int, int] | tuple[None, None]:
        """Those of a producer's and of a consumer's thread, unless an even share will do."""
        needs_more = self.consumers > 1 and self.blocks * self.n > 96
        if needs_more and self.loads_scales:
            return 40, 232
        return (24, 480 // self.consumers) if needs_more else (None, None)

    @property
    def prefetched_k_tiles(self) -> int:
        """How much of its weights a CTA asks L2 for while the previous kernel ends.

        That gains 3 to 5% where DRAM is the limit, which it hardly is with larger tiles.
        """
        tokens, features = (self.n, self.m) if self.swap_ab else (self.m, self.n)
        return 768 // max(features, 64) if tokens <= 128 and self.m * self.n <= 128 * 128 else 0

    @property
    def promotion_parts(self) -> int:
        """Into how many column ranges `mma_promoted` must split the tile to avoid spills."""
        return 1 if self.n <= (208 if self.consumers < 3 else 128) else 2

    @property
    def epilogue_stages(self) -> int:
        """How many 64-column boxes of C can wait in shared memory for their TMA stores."""
        return 1 if self.n <= 64 or self.consumers == 3 or self.m * self.n > 128 * 256 else 2

    @property
    def columns_not_held(self) -> int:
        """The first boxes of a tile, for which the next one leaves no room in float32 registers."""
        return 64 * max(ceildiv((self.blocks + 1) * self.n - 2 * 192, 64), 0)

    @property
    def row_shift_step(self) -> int:
        """The rows that are stored together, by which a tile that overhangs C can move up."""
        return 64 if self.swap_ab else 16

    @property
    def fragments_owned(self) -> int:
        """With `cluster_split_k`: the most fragments of a thread that one CTA reduces."""
        return ceildiv(self.n // 8, self.cluster_split_k)

    def b_rows(self, spec: GemmSpec) -> int:
        """The swizzle rows that a stage of B takes."""
        k_major = spec.a_k_major if self.swap_ab else spec.b_k_major
        return self.n if k_major else 64 * ceildiv(self.n, 64)

    def shifts_columns(self, spec: GemmSpec) -> bool:
        """Whether a tile that overhangs C loads other rows of B.T in place of zeros."""
        return spec.a_k_major and spec.b_k_major and not spec.block_scaled

    def uses_tma_store(self, spec: GemmSpec) -> bool:
        """Whether C is stored by TMA, through shared memory."""
        writes_c = self.cluster_split_k == 1 and not self.grid_split_k
        return writes_c and spec.c_aligned and spec.c_dtype != "float32"

    def can_overlap_epilogue(self, spec: GemmSpec) -> bool:
        """Whether `overlap_epilogue` is possible, and pays.

        A narrow tile is stored quickly anyway. Promoted accumulation or a third consumer leaves no
        registers in which to hold the previous tile.
        """
        has_registers = self.consumers < 3 and spec.fast_accumulation
        return 128 < self.blocks * self.n <= 320 and has_registers and self.uses_tma_store(spec)

    def has_registers_for(self, spec: GemmSpec) -> bool:
        """Whether a thread can also hold a promoted K-tile's result, and its block scales."""
        if spec.block_scaled:
            return self.m <= 128 and (self.n <= 128 if self.swap_ab else self.n % 32 == 0)
        return spec.fast_accumulation or self.blocks == 1

    def resident_clusters(self, num_sms: int) -> int:
        """How many clusters run at once."""
        size = self.cluster_size
        return int(num_sms * _USABLE_SMS.get(size, 0.86)) // size

    def fitted(self, spec: GemmSpec) -> Tiling:
        """This tiling, with as many stages as shared memory holds, and all else that suits."""
        free = USABLE_BYTES
        if self.cluster_split_k > 1:
            free -= 32 * self.m * (self.cluster_split_k - 1) * self.fragments_owned
        elif spec.c_aligned and spec.c_dtype != "float32":
            free -= 64 * self.consumers * SWIZZLE_BYTES * self.epilogue_stages
        stage = (self.m + self.b_rows(spec)) * SWIZZLE_BYTES
        if spec.block_scaled:
            stage += 4 * (self.n if self.swap_ab else self.m) + 32
        return self._replace(
            stages=free // stage,
            overlap_epilogue=self.can_overlap_epilogue(spec),
            loads_scales=spec.block_scaled,
        )
