"""The two sides of the grouped kernel's pipeline, where they differ from the dense kernel's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warpsmith import T, Tx
from warpsmith.builder.primitives import Tile
from warpsmith.kernels.gemm.grouped.scheduler import Work
from warpsmith.kernels.gemm.sm90.mainloop import Load, Mainloop
from warpsmith.kernels.parts.operand import SharedOperand
from warpsmith.lang import Pipeline, Stage
from warpsmith.lang.scalars import materialize
from warpsmith.lang.types import Bool, Expr, Int

GATHERED_ROWS = 32  # by one copy of one warp


@T.inline
def load_rows(load: Load, stage: Stage, row: Int, rows: Int, k: Int) -> None:
    """Starts loading a run-time multiple of 16 rows, in boxes of powers of two."""
    operand = load.operand
    for size in T.static((256, 128, 64, 32, 16)):
        if size <= operand.rows and rows & size != 0:
            top: T.let = rows // (2 * size) * (2 * size)
            load.copy(
                stage,
                operand.smem[stage.index, top : top + size],
                operand.source[row + top : row + top + size, k : k + operand.tile_k],
            )


@T.inline
def gather_rows(
    operand: SharedOperand, stage: Int, work: Work, k: Int, warp: Int, warps: int
) -> None:
    """One of `warps` starts copying its share of the rows. One outside the operand is zeros."""
    for part in range(warp, T.ceildiv(work.rows, GATHERED_ROWS), warps, unroll=False):
        top: T.let = part * GATHERED_ROWS
        Tx.warp.copy_async(
            operand.smem.sub[stage, top : top + GATHERED_ROWS],
            operand.source[:, k : k + operand.tile_k],
            src_rows=lambda i: work.source_row(top + i),  # noqa: B023
            mask="bounds",
            other=0,
        )


@T.inline
def switch(value: Expr, cases: Sequence[int], body: Callable[[int], None]) -> None:
    """Runs `body` of the least of the rising `cases` that is not below `value`."""
    half = T.meta_var(len(cases) // 2)
    if half == 0:
        body(cases[0])
    elif value <= cases[half - 1]:
        switch(value, cases[:half], body)
    else:
        switch(value, cases[half:], body)


class GatheredMainloop(Mainloop):
    """For an operand that cp.async has written, which the MMAs see only after a proxy fence."""

    def _issue(self, acc: Tile, stage: Int, column: Int, accumulate: Bool) -> None:
        T.evaluate(T.ptx["fence.proxy.async.shared::cta"]())
        super()._issue(acc, stage, column, accumulate)


class RaggedKMainloop(Mainloop):
    """Multiplies only the `remaining` elements of k. Neither operand is K-major."""

    def __init__(self, pipeline: Pipeline, a: SharedOperand, b: SharedOperand, top: Int) -> None:
        super().__init__(pipeline, a, b, top)
        self.remaining = materialize(T.int32(0))

    def _issue(self, acc: Tile, stage: Int, column: Int, accumulate: Bool) -> None:
        self._clear_rest(stage)
        super()._issue(acc, stage, column, accumulate)

    @T.inline
    def _clear_rest(self, stage: Int) -> None:
        """The last K-tile reaches into the next group, which may hold a NaN in either operand."""
        tile_k = T.meta_var(self.a.tile_k)
        if self.remaining < tile_k:
            thread: T.let = T.cuda.thread_rank() % 256
            for k in range(self.remaining + thread // 8, tile_k, 32, unroll=False):
                for smem in T.static((self.a.smem, self.b.smem)):
                    for left in T.unroll(smem.shape[2] // 64):
                        x: T.let = 64 * left + thread % 8 * 8
                        Tx.zero(smem[stage, k, x : x + 8])
            T.ptx["fence.proxy.async.shared::cta"]()
            T.ptx.bar.sync(3, 256)  # The epilogues have barriers 1 and 2.
        self.remaining -= tile_k
