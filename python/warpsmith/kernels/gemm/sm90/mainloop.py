"""The mainloop: TMA loads K-tiles of A and B into a pipeline, and wgmma accumulates them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from warpsmith import T, Tx
from warpsmith.builder.primitives import Tile
from warpsmith.kernels.gemm.sm90.block_scales import ScaleFactors, StageScales
from warpsmith.kernels.parts.fragments import extents, wgmma_accumulator
from warpsmith.kernels.parts.operand import SharedOperand
from warpsmith.lang import Pipeline, Stage
from warpsmith.lang.types import Bool, Buffer, Expr, Int


def cache_policy(evict_first: Expr) -> Expr:
    """A hint that is chosen at run time. evict_normal would slow data that many CTAs read."""
    first, unchanged = T.local_scalar("uint64"), T.local_scalar("uint64")
    T.evaluate(T.ptx.createpolicy.fractional.L2__evict_first.b64(first))
    T.evaluate(T.ptx.createpolicy.fractional.L2__evict_unchanged.b64(unchanged))
    return T.bind(T.Select(evict_first, first, unchanged))


def _uniform(value: Int) -> Int:
    return value if T.is_static(value) else T.cuda.__shfl_sync(-1, value, 0)


class Load(NamedTuple):
    """How a CTA loads its tiles of an operand."""

    operand: SharedOperand
    cache_hint: Expr | str | None = None
    ctas: int = 1  # of its cluster that read the same tile
    part: Int = 0  # which part of the tile it loads for them all
    mask: Int = 1  # a bit for each of them

    def start(self, stage: Stage, *corner: Int) -> None:
        """Starts loading the K-tile at this corner of the operand."""
        for dst, src in self.operand.boxes(stage.index, corner, self.part, self.ctas):
            self.copy(stage, dst, src)

    def copy(self, stage: Stage, dst: Tile, src: Tile) -> None:
        """Starts loading one box."""
        # The default L2 promotion is best: 256 bytes cost a tenth where rows straddle cache lines.
        stage.copy(
            dst,
            src,
            dispatch="tma_explicit",
            prefetch_tensormap=True,
            cta_mask=self.mask if self.ctas > 1 else None,
            cache_hint=self.cache_hint,
        )


@T.meta_class
class Mainloop:
    """A consumer warpgroup's side of the pipeline.

    It multiplies each stage's rows of A from `top` on, by those of B.T from `left()` on.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        a: SharedOperand,
        b: SharedOperand,
        top: Int,
        left: Callable[[], Int] = lambda: 0,
    ) -> None:
        self.a, self.b, self.top, self.left = a, b, top, left
        self.stages = pipeline.consumer(lag=1, fence=False)

    @T.inline
    def mma(
        self, acc: Tile, k_tiles: Int, meanwhile: Callable[[Expr, Int], None] | None = None
    ) -> None:
        """Accumulates `k_tiles` K-tiles, with one wgmma group in flight.

        `meanwhile(k_tile, k_tiles)` runs while each K-tile's MMAs are in flight.
        """
        for k_tile in range(k_tiles, unroll=False):
            with self.stages.acquire() as stage:
                self._issue(acc, stage.index, self.left(), k_tile > 0)
                T.wgmma_wait(1)
            if meanwhile is not None:
                meanwhile(k_tile, k_tiles)
        T.wgmma_wait()
        self.stages.release()

    @T.inline
    def mma_promoted(
        self, acc: Buffer, k_tiles: Int, parts: int, scales: StageScales | None = None
    ) -> None:
        """The same, adding each K-tile's result in float32: fp8 wgmma keeps only some 14 bits.

        The columns go through the tensor cores in so many `parts`, which saves registers.
        The block `scales` of A and B, if there are any, multiply each result.
        """
        rows, width = T.meta_var((acc.shape[0], acc.shape[1] // parts))
        partial = wgmma_accumulator(rows, width)
        # Without the shuffle, the assembler works this out again just before each K-tile's MMAs.
        left: T.let = _uniform(self.left() // 8) * 8
        Tx.wg.zero(acc)
        following: T.int32 = self.stages.wait()
        if scales is not None:
            factors = ScaleFactors(scales, self.top, (rows, parts * width))
            factors.read(following)
        for remaining in range(k_tiles, 0, -1, unroll=False):
            stage: T.let = following
            if scales is not None:
                factors.multiply()
            for part in T.static(range(parts)):
                self._issue(partial, stage, left + part * width, False)
                # The other warpgroup's MMAs last barely longer than this one's additions, and hide
                # nothing else. So the wait for the next stage comes while this one's own MMAs run,
                # which gains 6%. A loop that ends with the MMAs, and not the additions, loses 20%.
                if part == parts - 1 and remaining > 1:
                    following = self.stages.wait()
                if scales is not None and part == parts - 1:
                    factors.read(following)
                T.wgmma_wait()
                if part == parts - 1:
                    self.stages.release(stage)
                span = slice(part * width, (part + 1) * width)
                columns = acc[:, span]
                if scales is not None:
                    Tx.wg.fma(columns, partial, factors.products[:, span], columns)
                else:
                    Tx.wg.add(columns, columns, partial)
                # Without this the compiler delays the additions past the next MMAs, and then needs
                # registers for the results of both.
                for i in T.unroll(width // 2):
                    T.cuda.wgmma.noop_barrier(acc.local()[part * (width // 2) + i])

    def _issue(self, acc: Tile, stage: Int, column: Int, accumulate: Bool) -> None:
        a, b, (rows, columns) = self.a, self.b, extents(acc)
        Tx.wg.gemm_async(
            acc,
            a.tile(stage, self.top, rows),
            b.tile(stage, column, columns),
            transA=not a.k_major,
            transB=not b.k_major,
            accum=accumulate,
        )
        T.wgmma_commit()
